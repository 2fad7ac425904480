from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.text.sentences import sentence_spans


# A ¦ stands between two sentences.
@pytest.mark.parametrize(
    "marked",
    [
        "  Marta Oken  ",
        "She left.¦ Did he?¦ No!¦ He stayed...¦ Well... for a while.",
        "Dr. Hale met J. R. R. Tolkien and J. A. Smith in St. Louis.¦ They spoke.",
        "The U.S. Army, e.g. Patton, left the U.S.¦ It was 5 p.m.¦ Nobody stayed.",
        "Acme Inc. Europe sells pens, ink, etc. and more, etc.¦ See No. 5 and Fig. 2.",
        "No.¦ It has vitamin C.¦ Bake at 350°F.¦ Add 5 oz. of milk.¦ iPhones ring.",
        "Er kam am 3. Mai, z. B. mit Prof. Hale bzw. Anna.¦ Das 19. Jahrhundert endete.¦ Sie ist 25.¦ Er nicht.",
        "It costs $3.50.¦ See https://a.org/b.html?c=1.¦ Mail a.b@c.org.¦ It was 1889.¦ 20 came.",
        'She said "Stop. Go home."¦ "Why?" he asked.¦ He left (at 5. Or so) for good.',
        "La atiende la Dra. Molina los lunes.¦ Vive en Lima.¦ Son 5 km.¦ Luego gira.",
        "Voir Mme. Durand.¦ Il dott. Rossi riceve.¦ Pyta prof. Nowak i dr. Lis.¦ Bpk. Budi datang.",
        "Это ул. Ленина.¦ Они там.",
        "No.¦ Staff get none.",
        "It has 50 Mbps.¦ Staff get PDFs.¦ Riceve l'Avv. Neri.",
        'It is 6" wide.¦ It is 8" long.',
        "It is here.[2]¦ Next. [3][4]¦ Then [5].¦ So.¹¦ Last. (Passage 2)¦ Done.",
        "Steps:¦\n1. Mix it.¦ Stir.¦\n2. Bake¦\n  - slowly¦\n  a. Wait¦\n**3. Eat**¦\nStep 4. Rest",
        "Steps: 1. Mix it.¦ 2. Bake it.",
        "1.\nMix it.¦\n2.\nBake it.",
        "## 1. Costs. And fees¦\n**It is free.**¦ Really.",
        "| Item. One | Fee |¦\n|---|---|¦\n| Tea | $3 |",
        "Run:¦\n```python\na = 1. B\n\nb()\n```¦\nDone.¦ Use `a. B` too.",
        "Run:¦\n```\nnever. Closed\n\nat all",
        "This line is long enough to have been wrapped by an editor,\nso it goes on.¦\r\nmilk¦\neggs",
        "她走了。[1]¦他说\uff1a“好。走吧。”¦对吗\uff1f¦对!¦是3.5。",
        "「行く。」と言った。¦はい。",
        "هل ذهبت؟¦ نعم.¦ ذهبت.",
        "वह गई।¦ वह रुका।",
    ],
)
def test_sentences(marked: str) -> None:
    text = marked.replace("¦", "")
    expected = [sentence.strip() for sentence in marked.split("¦")]
    assert [text[start:end] for start, end in sentence_spans(text)] == expected


PIECES = [*' \n\r\x1c\u00a0.?。"()|`', "```", "# ", "1.", "Dr", "The", "word", "[1]", "好"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_spans_are_ordered_trimmed_and_cover_the_text(text: str) -> None:
    spans = sentence_spans(text)
    sentences = [text[start:end] for start, end in spans]
    assert all(first[1] <= second[0] for first, second in pairwise(spans))
    assert all(sentence and sentence == sentence.strip() for sentence in sentences)
    assert "".join("".join(sentences).split()) == "".join(text.split())
