import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.text.refusals import declines, is_refusal

DECLINING = [
    "I don't know",
    "i dont know.",
    "**I DON\u2019T KNOW.**",
    "I'm not sure who founded it.",
    "Unknown",
    "Not enough information.",
    "The documents do not say. [1]",
    "Unable to answer based on given passages.",
    "Sorry, I couldn't find any information about the bakery in Fruita, Utah.",
    "As an AI I cannot give medical guidance.",
    "As an AI language model, I do not have access to real-time information.",
    "I'm afraid I can't help with that.",
    "None of the passages provide information about cost, size, or weight.",
    "The passages do not mention the fee, so I cannot answer.",
    "The fee is not specified in the provided context.",
    "The answer cannot be determined from the given information.",
    'I cannot answer the question "Who won, and when?" based on the passages.',
    "Das weiß ich leider nicht.",
    "Es tut mir leid, aber ich kann diese Frage nicht beantworten.",
    "Die Dokumente enthalten keine Informationen dazu.",
    "Dazu habe ich keine Informationen.",
    "我不知道。",
    "抱歉\uff0c根据提供的资料\uff0c我无法回答这个问题。",
    "文档中没有提到创始人。",
    "我没有找到相关信息。",
]


@pytest.mark.parametrize("sentence", DECLINING)
def test_a_sentence_that_declines(sentence: str) -> None:
    assert declines(sentence)
    assert is_refusal(sentence)


@pytest.mark.parametrize(
    "text",
    [
        "Sorry, I couldn't find any information about X. Could you give more context?",
        "Good question! I don't know. Let me know if you need anything else.",
        "Unable to answer.\n\nThe passages do not mention scones. They discuss bread, cakes and pies.",
        "I don't have access to live scores. Please check the official website.",
    ],
)
def test_a_refusal_may_explain_itself(text: str) -> None:
    assert is_refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        *["", "No.", "None", "Sorry", "Paris", "Hope that helps!", "The Unknown Soldier"],
        "I'm not sure, but I think it's Paris",
        "Not sure, maybe Paris?",
        "I don't know. Paris?",
        "I don't know. Maybe.",
        "I don't know the year (1889?)",
        "I don't know the day and the fee is $50.",
        "I don't know why the fee is $50.",
        "I have no information about it other than its age of 12 years.",
        "The passages do not mention that Peter Hale founded it.",
        "The passages do not give the details. Passage 2 says that it opened in 1889.",
        "The warranty does not cover water damage",
        "The documents do not contain personal data.",
        "The contract does not specify a notice period.",
        "No information is shared with third parties.",
        "There is no evidence that vaccines cause autism.",
        "We cannot provide refunds.",
        "It is not possible to cancel.",
        "The location of the tablets is unknown.",
        "I Can't Help Falling in Love",
        "I Don't Know How to Love Him",
        "Ich bin nicht sicher, aber es ist wohl Paris.",
        "Die Garantie deckt keine Wasserschäden ab.",
        "我不确定\uff0c但可能是巴黎。",
        "保修不包括进水损坏。",
    ],
)
def test_an_answer_is_no_refusal(text: str) -> None:
    assert not is_refusal(text)
    assert not declines(text)


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(DECLINING),
    st.sampled_from([". ", ", ", " but ", "; ", "\n", " - ", ": ", " and ", ", though "]),
    st.sampled_from(["the fee is $50", "it was Marta Oken", "I think it's Paris"]),
)
def test_an_answer_after_a_refusal_counts(refusal: str, joint: str, answer: str) -> None:
    assert not is_refusal(refusal.rstrip(".") + joint + answer)


@pytest.mark.parametrize(
    "unit", ["the ", "of any ", "das ", ", a", "in A", "no ", "über ", "没有", "text 1, "]
)
@pytest.mark.parametrize("length", [480, 2900, 1_000_000])
def test_time_is_bounded(unit: str, length: int) -> None:
    text = unit * (length // len(unit))
    started = time.process_time()
    assert not is_refusal(text)
    assert not declines(text)
    assert time.process_time() - started < 1
