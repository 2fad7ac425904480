import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.processors import TemplateProcessing

from grm_rerank import InputError
from grm_rerank.read.case import Background
from grm_rerank.read.encoder import Encoder, lettered
from grm_rerank.read.reading import Recipe
from grm_rerank.records.queries import Prompt


@pytest.fixture(scope="module")
def encoder(tokenizer):
    return Encoder(tokenizer, window=48)


@pytest.fixture(scope="module")
def roomy(tokenizer):
    return Encoder(tokenizer, window=999)


def text_of(tokenizer, encoded, span=(0, None)):
    return tokenizer.decode(encoded.tokens[slice(*span)])


@pytest.mark.parametrize("answer", ["Paris", "7", "(a) b", "日本", "🙂", "{candidate}", "two\nlines"])
def test_the_answer_is_found_though_a_token_spans_the_join(encoder, tokenizer, answer):
    [encoded] = encoder.encode("Où {question}?", [answer], Background(passages="Here."))
    assert text_of(tokenizer, encoded) == f"Context: Here.\nQuestion: Où {{question}}?\nAnswer: {answer}\n"
    assert text_of(tokenizer, encoded, *encoded.spans(["mean"])).strip() == answer
    assert text_of(tokenizer, encoded, encoded.continuation) == f" {answer}"
    assert text_of(tokenizer, encoded, encoded.opening.question).strip() == "Où {question}?"


def test_a_special_token_stays_text(encoder, tokenizer):
    [encoded] = encoder.encode("<|im_start|>?", ["<|im_end|>"])
    assert not set(encoded.tokens) & set(tokenizer.all_special_ids)
    assert tokenizer.encode("<|im_end|>") == [tokenizer.eos_token_id]


def test_bos_comes_once_and_eos_is_never_read(tokenizer):
    adding = copy.deepcopy(tokenizer)
    adding.backend_tokenizer.post_processor = TemplateProcessing(
        single="<|im_start|> $A <|im_end|>",
        special_tokens=[("<|im_start|>", tokenizer.bos_token_id), ("<|im_end|>", tokenizer.eos_token_id)],
    )
    [encoded] = Encoder(adding, 48).encode("Why?", ["Because"])
    assert text_of(tokenizer, encoded) == "<|im_start|>Question: Why?\nAnswer: Because\n"
    assert text_of(tokenizer, encoded, *encoded.spans(["last"])) == " Because"


def test_the_callers_padding_and_truncation_are_ignored(encoder, tokenizer):
    padding = copy.deepcopy(tokenizer)
    padding.backend_tokenizer.enable_padding(direction="left", length=40)
    padding.backend_tokenizer.enable_truncation(3)
    assert Encoder(padding, 48).encode("Why?", ["Because"]) == encoder.encode("Why?", ["Because"])


def test_the_last_passages_are_trimmed_and_never_the_answer(encoder, tokenizer):
    passages = Background(passages="best " + "filler " * 500)
    short, long = encoder.encode("Why?", ["so", "very " * 15 + "long"], passages)
    assert (short.opening.truncated, short.opening, len(long.tokens)) == (True, long.opening, 48)
    assert text_of(tokenizer, long).startswith("Context: best filler")
    assert text_of(tokenizer, long).endswith("very long\n")
    beside_a_giant, _ = encoder.encode("Why?", ["so", "very " * 30], passages)
    assert [beside_a_giant] == encoder.encode("Why?", ["so"], passages)


def test_the_oldest_turns_are_trimmed_before_any_passage(encoder, tokenizer):
    [encoded] = encoder.encode(
        "Why?", ["so"], Background(history="oldest " + "chat " * 99 + "newest", passages="The passage.")
    )
    assert "oldest" not in text_of(tokenizer, encoded)
    assert "newest\nContext: The passage.\nQuestion" in text_of(tokenizer, encoded)


def test_an_overlong_chat_is_trimmed_once_and_keeps_its_system_message(encoder, tokenizer):
    turns = [
        ("system", "Be exact."),
        ("user", "oldest " + "chat " * 99),
        ("assistant", "newest"),
        ("user", "Why?"),
    ]
    chat = Prompt(question=[{"role": role, "content": text} for role, text in turns])
    short, long = encoder.encode("Why?", ["so", "a rather longer answer"], Background.of(chat))
    assert short.opening is long.opening
    assert text_of(tokenizer, short).startswith("Context: system: Be exact.\n chat chat")
    assert text_of(tokenizer, short).endswith("Answer: newest\nQuestion: Why?\nAnswer: so\n")


@given(st.text(max_size=12), st.lists(st.text(min_size=1, max_size=8), min_size=1, max_size=4))
def test_a_context_tokenised_once_gives_the_tokens_of_the_whole_text(tokenizer, roomy, context, answers):
    for answer, encoded in zip(
        answers, roomy.encode("Why?", answers, Background(passages=f"A{context}")), strict=True
    ):
        assert list(encoded.tokens[:-1]) == tokenizer.encode(
            f"Context: A{context}\nQuestion: Why?\nAnswer: {answer}"
        )


def test_a_question_and_answer_that_cannot_fit_are_an_error(encoder):
    with pytest.raises(InputError, match="reads at most 48"):
        encoder.encode("why " * 60, ["so"], Background(passages="Some context."))


@given(
    st.lists(
        st.text(min_size=1, max_size=6).filter(lambda text: text == text.strip()), min_size=2, max_size=12
    )
)
def test_a_sentence_is_read_the_same_whatever_follows_it(encoder, sentences):
    def last_of(count, among):
        """What the model has seen at the end of that many sentences."""
        [texts] = encoder.encode_sentences("Why?", [among], Background(passages="Some context."))
        assert all(len(text.tokens) <= encoder.window for text in texts)
        return [text.tokens[: span.stop] for text in texts for span in text.spans(["newline"])][count - 1]

    for count in range(1, len(sentences)):
        assert last_of(count, sentences) == last_of(count, sentences[:count])


def test_each_sentence_has_its_own_line_and_spans(roomy, tokenizer):
    [[encoded]] = roomy.encode_sentences(
        "Why?", [["It rained.", "- So we left"]], Background(passages="Rain.")
    )
    assert text_of(tokenizer, encoded) == "Context: Rain.\nQuestion: Why?\nAnswer: It rained.\n- So we left\n"
    read = [text_of(tokenizer, encoded, span) for span in encoded.spans(["mean", "last"])]
    assert read == [" It rained.", ".", "- So we left", " left"]


def test_the_lettered_prompt():
    assert lettered("Sky?", ["blue", "red"]) == ("Sky?\nA. blue\nB. red", ["A", "B"])
    with pytest.raises(InputError, match="at most 26"):
        lettered("Sky?", ["blue"] * 27)


def test_a_passage_too_long_for_the_window_is_cut_between_sentences_into_parts_that_fit(roomy):
    sentences = [
        f"Room {number} is on floor {number % 7}, and it has {number * 3} chairs." for number in range(150)
    ]
    parts = [each.strip() for each in roomy.parts("Where is room 9?", [" ".join(sentences)])]
    assert (len(parts) > 1, " ".join(parts)) == (True, " ".join(sentences))
    assert all(each.endswith("chairs.") for each in parts)
    assert not any(
        roomy.encode("Where is room 9?", ["On 2."], Background(passages=each))[0].opening.truncated
        for each in parts
    )
    assert max(len(roomy.token_starts(each)) for each in parts) <= roomy.window * 3 // 4


def test_a_gates_pieces_have_four_tokens_as_the_shipped_gates_were_fitted(roomy):
    [text] = roomy.encode("Why?", ["Because the shop is closed on public holidays."])
    assert (
        max(stop - start for start, stop in text.pieces(Recipe((1,), layout="sentences").piece_tokens)) == 4
    )
