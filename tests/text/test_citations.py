import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.text.citations import citation_spans, without_citations, without_marks_past

MARKS = [
    *["[1]", "[1, 2]", "[1][2]", "[1] [2]", "[1], [3]", "[1-3]", "[[1]]", "[^1]", "[^1^][1]", "【1】"],
    *[
        "[doc1]",
        "[doc_0]",
        "[Source 2]",
        "[cite: 1, 2]",
        "[1](http://a.org/b_(c))",
        "[source](https://a.org)",
    ],
    *[
        "(passage 2)",
        "( Passage 2)",
        "(Passages 1 and 3)",
        "(Passages 1, 2, and 3)",
        "(Passage 1 & Passage 2)",
    ],
    *["(Passage 1, Step 4)", "(as stated in passage 2)", "(Reference passage 1)", "(Sources: Passage 1, 3)"],
    *["(Source: x.pdf)", "(Fuente 2)", "[ID:1]", "[Source: https://a.org/b]", "(x.pdf, page 3)"],
    *["(Quelle: x.pdf)", "(siehe Dokument 2)", "\uff08来源1\uff09", "【4:0†source】", "<sup>[1]</sup>"],
    "[Data: Reports (2); Entities (5, 7, +more)]",
]


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize(
    "template", ["Marta Oken{}", "It was Marta Oken{}.", "It was her.{} She left.", "In 1889{}, she left."]
)
@pytest.mark.parametrize("space", ["", " "])
def test_a_mark_goes_with_its_space(template: str, space: str, mark: str) -> None:
    assert without_citations(template.format(space + mark)) == template.format("")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She left.¹ He stayed,²˒³ too.", "She left. He stayed, too."),
        ("Marta Oken<sup>1</sup> left.<sup>2, 3</sup>", "Marta Oken left."),
        ("[1] Marta Oken", "Marta Oken"),
        ("Marta [1]Oken", "Marta Oken"),
        ("她创立了面包店[1]后离开。[2]", "她创立了面包店后离开。"),
        ("Use `a [1]` here [2].", "Use `a [1]` here."),
    ],
)
def test_other_places(text: str, expected: str) -> None:
    assert without_citations(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *["", "[1, 2]", " [1, 2].", "(passage 2)", "Answer: [1, 2]", "The result is [1, 2].", "x = [1]"],
        *[
            "Take a[1] now",
            "Use sys.argv[1].",
            "my_list[2]",
            "grid[1][2] = 3",
            "m[0][1]",
            "f(x)[1]",
            r"\sqrt[3]{8}",
        ],
        *["It lies within [0, 1].", "It holds [3, 1, 2].", "According to [1], she left.", "[1] says so."],
        *["20 m²", "(a+b)²", "10<sup>3</sup>", "5 km<sup>2</sup>", "5 miles<sup>2</sup>", "Both ¹²C,¹⁴C"],
        *[
            "It opened (1889).",
            "It opened [1889].",
            "Two (2) cups",
            "It is banned (Article 5).",
            "Match [^abc]",
        ],
        *[
            "The Nile (source: Lake Victoria)",
            "A year (Source: Parental Sabbatical Policy, page 40)",
            "Pay (Source: x.pdf, which says $50)",
            "Pay (passage 2 says $50)",
        ],
        *["Ask [Marta Oken](https://a.org).", "- [x] done", "```\nprint [1]\n```", "Run:\n~~~\necho [1]"],
    ],
)
def test_what_could_be_a_claim_stays(text: str) -> None:
    assert citation_spans(text) == []


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*MARKS, " ", "  ", "\n", ".", ",", "Oken", "`", "²", "(", "]"])).map("".join)
)
def test_spans_are_ordered_and_spare_the_words(text: str) -> None:
    edges = [edge for span in citation_spans(text) for edge in span]
    assert edges == sorted(edges)
    assert all(0 <= edge <= len(text) for edge in edges)
    assert len(re.findall("Oken", without_citations(text))) == text.count("Oken")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("A year (Source: Sabbatical Policy, page 40) [7].", "A year (Source: Sabbatical Policy, page 40)."),
        *((f"A year {marks}.", "A year [1].") for marks in ("[1, 7]", "[1][7]", "[7], [1], [9]")),
        ("A year [1-4].", "A year [1, 2]."),
        ("Un año (Fuente 7). Use `a [7]`.", "Un año. Use `a [7]`."),
        *(
            (text, text)
            for text in ("It lies within [1, 100].", "They were [4, 8, 15].", "Done (Reference: 482).")
        ),
        *(
            (text, text)
            for text in ("Press [5] to talk.", "Use scores[3] to get it.", "[7]: https://a.example")
        ),
        *((text, text) for text in ("You should dial [4].", "Use a scale [1-9].")),
        ("A year [4].", "A year."),
        ("A year.⁷ A day.¹", "A year. A day.¹"),
        *((text, text) for text in ("A year [1] [2].", "A year [ID:7].", "Room (Room 12).", "x[7] = 1")),
    ],
)
def test_a_mark_past_the_last_passage_goes(text, shown):
    assert without_marks_past(text, 2, ["To talk, press [5].", "Dial 4, and rate us from 1 to 9."]) == shown
