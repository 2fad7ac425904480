import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.text.traces import answer_span, final_answer, final_answers

ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
THINK_PIECES = ["<think>", "</think>", "Paris", " ", "\n"]
OTHER_PIECES = [
    "<thinking>",
    "</thinking>",
    "[THINK]",
    "[/THINK]",
    ANALYSIS,
    FINAL,
    "analysis",
    "assistantfinal",
]


def texts_of(pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


@pytest.mark.parametrize(
    "text",
    [
        " Paris\n",
        "<think>Lyon?</think>\n\nParis",
        "Lyon?</think>Paris",
        "<think>Lyon?</think>Nice<think>No.</think>Paris",
        "<thinking>Lyon?</thinking> Paris",
        "[THINK]Lyon?[/THINK]Paris",
        "Lyon?[/THINK]Paris",
        f"{ANALYSIS}Lyon?{FINAL}Paris<|return|>",
        f"<|start|>assistant{ANALYSIS}Lyon?{FINAL}Paris",
        f"Lyon?{FINAL}Paris<|end|>",
        "<|channel|>final<|message|>Paris",
        "<|channel|>final <|constrain|>json<|message|>Paris<|return|>",
        "analysisLyon?assistantfinalParis",
        "analysiswe guess Lyon.assistantfinal Paris",
    ],
)
def test_the_answer_follows_the_trace(text):
    assert final_answer(text) == "Paris"


@pytest.mark.parametrize(
    "text",
    [
        "\n<think>Paris",
        "<think>Paris</think> ",
        "<think>Lyon</think><think>Paris",
        "<thinking>Paris",
        "[THINK]Paris",
        f"{ANALYSIS}Paris",
        f"{ANALYSIS}Paris{FINAL}",
        "Paris<|end|><|start|>assistant<|channel|>commentary to=functions.search<|message|>{}<|call|>",
    ],
)
def test_a_trace_that_never_ends_gives_no_answer(text):
    assert final_answer(text) == ""


@pytest.mark.parametrize("text", ["analysisThe user wants Paris", "analysis用户", "analysisResult is null."])
def test_a_channels_bare_name_opens_a_trace_only_if_a_length_limit_ended_it(text):
    assert final_answers([text, text], [True, False]) == ["", text]


@pytest.mark.parametrize(
    "text",
    [
        "Close the trace with </think> and then answer.",
        "The tag is `</think>`, in lower case.",
        "It is free. </think> is only a tag.",
        "It marks the channel with <|channel|>final<|message|> in its output.",
    ],
)
def test_a_tag_inside_a_sentence_is_text(text):
    assert final_answer(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "analysisResult",
        "finalScore",
        "analysis",
        "analysis of variance",
        "finally",
        "final exam",
        "Write <think> first.",
        "Use <|end|>.",
    ],
)
def test_an_answer_that_only_looks_like_a_trace_is_kept(text):
    assert final_answer(text) == text


@pytest.mark.parametrize(
    ("sibling", "is_trace"),
    [
        ("Lyon?</think>Paris", True),
        ("Lyon?[/THINK]Paris", True),
        (f"Lyon?{FINAL}Paris", True),
        ("Lyon?assistantfinalParis", True),
        ("<think>Lyon?</think>Paris", False),
        (f"{ANALYSIS}Lyon?{FINAL}Paris", False),
        ("analysisLyon?assistantfinalParis", False),
        ("Paris", False),
    ],
)
def test_a_sibling_shows_that_the_template_opened_the_trace(sibling, is_trace):
    answers = final_answers(["Maybe Nice", sibling, "Lille", "Hm.</think>Par"], [True, False, False, False])
    assert answers[1:] == ["Paris", "Lille", "Par"]
    assert final_answers(["Maybe Nice", sibling], [True, False])[0] == ("" if is_trace else "Maybe Nice")


def test_a_sample_cut_off_after_its_trace_keeps_what_it_wrote():
    assert final_answers(["Hm.</think>Par", "Hm.</think>Paris"], [True, False]) == ["Par", "Paris"]


@settings(derandomize=True, deadline=None)
@given(texts_of(THINK_PIECES))
def test_the_answer_is_the_whole_text_or_all_that_follows_a_closing_tag(text):
    tails = [text[tag.end() :].strip() for tag in re.finditer("</think>", text)]
    assert final_answer(text) in ["", text.strip(), *tails]
    assert final_answer(f"<think>{text}\n</think>\nParis") == "Paris"


@settings(derandomize=True, deadline=None)
@given(texts_of(THINK_PIECES + OTHER_PIECES) | st.text())
def test_the_answer_is_a_stripped_part_of_the_text(text):
    answer = final_answer(text)
    assert answer in text
    assert answer == answer.strip()


@pytest.mark.parametrize(
    "trace", ["<thought>Hm.</thought>", "<|channel>thought\nHm.<channel|>", "Hm.\n<channel|>"]
)
def test_gemmas_and_other_servers_traces(trace):
    assert final_answer(f"{trace}Paris") == "Paris"


@pytest.mark.parametrize(
    "trace", ["", "<think>Hm.</think>", "<think>\n```\nleft open\n</think>\n", "Hm.\n</think>\n"]
)
@pytest.mark.parametrize("mark", ["</think>", "<think>\nHm.\n</think>", "<|channel|>final<|message|>"])
def test_a_tag_in_a_block_of_code_is_code(trace, mark):
    answer = f"It writes:\n```text\n{mark}\nParis\n```\nStrip that."
    assert final_answer(trace + answer) == answer


def test_a_growing_block_of_code_never_seems_to_end_a_trace():
    answer = "It writes:\n```text\n</think>\nParis\n```\nStrip that."
    assert {answer_span(answer[:end], False, is_whole=False)[0] for end in range(1, len(answer))} == {0}


@pytest.mark.parametrize("language", ["sh", ""])
def test_a_fence_that_a_trace_leaves_open_hides_nothing(language):
    answer = f"Run:\n```{language}\nls\n```"
    assert final_answer(f"Perhaps\n```\nrm.\n</think>\n{answer}") == answer


def test_an_answer_may_show_a_thought():
    text = "A turn looks like this:\n\n<thought>I need the weather.</thought>\n<action>search</action>"
    assert final_answer(text) == text
