import numpy as np
import pytest

from grm_rerank import InputError, Query, Sample
from grm_rerank.read.case import prepare
from grm_rerank.text.words import likeness, overlaps


def case(candidates, kind="options", key=None, question="Why?"):
    return prepare(Query(question=question, candidates=candidates), kind, key)


def groups(*arguments):
    return [answer.indices for answer in case(*arguments).answers]


@pytest.mark.parametrize(
    ("candidates", "texts"),
    [
        (["A) x", "B) y"], ["x", "y"]),
        (["(a) x", "(b) y", "(c) z"], ["x", "y", "z"]),
        (["B) x", "A) y"], ["B) x", "A) y"]),
        (["A. niger", "E. coli"], ["A. niger", "E. coli"]),
        (["A) x", "y"], ["A) x", "y"]),
        (["A. niger"], ["A. niger"]),
        (["<think>hm</think> x", "hm</think>\ny", "<think>never ends", " "], ["x", "y"]),
    ],
)
def test_what_is_scored(candidates, texts):
    assert case(candidates).texts == texts


def test_options_merge_only_when_identical_and_samples_more_loosely():
    assert groups(["Rr", "rr", "Rr"]) == [[0, 2], [1]]
    assert groups(["Paris", " paris. ", "Lyon", "."], "samples") == [[0, 1], [2]]


def test_keys():
    assert groups(["so\n4", "hence\n4.\n", "4\n5"], "samples", "final_line") == [[0, 1], [2]]
    assert groups(
        ['{"a":1,"b":2}', '```json\n{"b": 2, "a": 1}\n```', "{", "[" * 9999], "samples", "json"
    ) == [[0, 1]]
    assert groups(["ab", "cd", "e"], "samples", lambda text: len(text) if text != "e" else None) == [[0, 1]]
    with pytest.raises(InputError, match="key failed on candidate 1"):
        groups(["1", "x"], "samples", int)
    with pytest.raises(InputError, match="final_line"):
        groups(["1"], "samples", "last")


def test_the_last_user_message_is_the_question_and_earlier_turns_are_context():
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": None},
        {"role": "assistant", "content": "Hi"},
        {"role": "user", "content": [{"type": "text", "text": "Why?"}, {"type": "image_url"}]},
        {"role": "tool", "content": "Found it."},
    ]
    prepared = case(["so"], question=messages)
    assert prepared.background.later == "Result: Found it."
    assert (prepared.question, prepared.background.history) == ("Why?", "Question: Hello\nAnswer: Hi")


def test_overlap_tells_an_answer_from_the_wrong_sentence():
    context = "The tower opened in 1889. The bridge closed in 1950."
    found = overlaps("tower opening?", ["1889", "1950", "1700"], context)
    assert found["answer_in_sentence"].tolist() == [1, 1, 0]
    assert found["question_beside_answer"].tolist()[:2] == [0.5, 0]
    assert found["question_in_sentence"].tolist() == [0.5] * 3


def test_agreement_shares_votes_among_answers_with_words_in_common():
    found = likeness(["Charles Darwin", "darwin", "Newton", "?"]) @ np.array([0.4, 0.2, 0.3, 0.1])
    assert found == pytest.approx([0.5, 0.4, 0.3, 0.1])


def test_a_sample_that_was_cut_off_is_unfinished_only_beside_one_that_was_not():
    cut = [Sample(text, "length") for text in ("It is", "Maybe")]
    assert [each.is_unfinished for each in case(cut, "samples").answers] == [False, False]
    assert [each.is_unfinished for each in case([*cut, "Paris"], "samples").answers] == [True, True, False]
