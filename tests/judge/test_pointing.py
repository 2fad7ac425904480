import json

import pytest
from support import BAD, HANDBOOK, LEAVE, SMALL, SOUND, WHERE, as_message, call

from grm_rerank.judge.pointing import suspects
from grm_rerank.read.units import units_of


@pytest.mark.parametrize(
    ("text", "doubts", "found"),
    [
        ("It costs **$1,250.50** a year.", [(13, 15)], ["$1,250.50"]),
        ("Staff [1] get 25 days, or 90.", [(22, 23), (6, 11)], ["90", "get 25"]),
        ("员工有九十天假期。", [(3, 5)], ["九十"]),
        ('{"fee": "caf\\u00e9"}', [(-4, -1)], ['"caf\\u00e9"']),
    ],
)
def test_suspects_are_whole_words_with_the_most_doubtful_first(text, doubts, found):
    [unit] = units_of(text, "sentences")
    stretches = suspects(text, unit, doubts, offset=2)
    assert (
        [each.text for each in stretches]
        == [f"  {text}"[each.start : each.end] for each in stretches]
        == found
    )


def test_only_what_is_unsupported_has_suspects_and_feedback(grounded_reranker):
    answer = f"<think>Hm.</think> {SOUND} {BAD}"
    passed, failed = (
        grounded_reranker.check(LEAVE, answer, context=HANDBOOK, threshold=each) for each in (0, 1)
    )
    assert (passed.feedback, [each.suspects for each in passed.sentences]) == (None, [[], []])
    for sentence in failed.sentences:
        assert sentence.suspects
        for each in sentence.suspects:
            assert answer[each.start : each.end] == each.text
            assert sentence.start <= each.start < each.end <= sentence.end
    assert all(json.dumps(text) in failed.feedback for text in (SOUND, BAD, HANDBOOK[1]))


@pytest.mark.parametrize(
    ("context", "said"),
    [
        ("Leave is booked online. Staff get 25 days of leave. Lunch is free.", "Staff get 25 days of leave."),
        ('{"found": ["Lunch is free.", "Staff get 25 days."], "meta": {"page": 1}}', '"Staff get 25 days."'),
        ("| Who | Days |\n|---|---|\n| Interns | 10 |\n| Staff | 25 |", "| Staff | 25 |"),
        ('[{"who": "Zo\\u00eb", "days": 10}, {"who": "staff", "days": 25}]', '{"who": "staff", "days": 25}'),
    ],
)
def test_evidence_is_the_sentence_row_or_object_of_the_passage(grounded_reranker, context, said):
    [sentence] = grounded_reranker.check(LEAVE, SOUND, context=["", context]).sentences
    evidence = sentence.evidence
    assert (evidence.text, evidence.passage, context[evidence.start : evidence.end]) == (said, 1, said)


def test_evidence_from_a_tool_has_no_passage(grounded_reranker):
    chat = [{"role": "user", "content": LEAVE}, {"role": "tool", "content": HANDBOOK[1]}]
    [sentence] = grounded_reranker.check(chat, SOUND).sentences
    assert (sentence.evidence.text, sentence.evidence.passage) == (HANDBOOK[1], None)


@pytest.mark.parametrize(
    ("answer", "suspect"),
    [
        ("In two years that is 2 * 25 = 60 days.", "60"),
        ("Book it at https://leave.example/book today.", "https://leave.example/book"),
    ],
)
def test_a_fault_of_form_fails_at_any_threshold_and_is_pointed_at(grounded_reranker, answer, suspect):
    verdict = grounded_reranker.check(LEAVE, answer, context=HANDBOOK, threshold=1e-6)
    assert (bool(verdict), [each.text for each in verdict.sentences[0].suspects]) == (False, [suspect])


def test_a_right_sum_and_one_that_is_only_quoted_are_left_to_the_model(grounded_reranker):
    assert grounded_reranker.check(LEAVE, "That is 2 * 25 = 50 days.", context=HANDBOOK, threshold=1e-6)
    assert grounded_reranker.check(
        "Is 2 * 25 = 60?", "No, 2 * 25 = 60 is wrong.", context=HANDBOOK, threshold=1e-6
    )


def test_the_command_shows_the_words_and_the_passage(command):
    passages = [part for each in HANDBOOK for part in ("--context", each)]
    status, out, _ = command(
        "check", LEAVE, "Staff get 5 * 5 = 35 days of paid leave.", *passages, "--model", SMALL
    )
    assert (status, [" ".join(line.split()) for line in out.splitlines()[1:3]]) == (
        3,
        ["in doubt: 35", f"passage 2: {HANDBOOK[1]}"],
    )


def test_the_evidence_may_be_a_tools_result_though_there_are_passages_too(grounded_reranker):
    result = "Order 41 was shipped from Leeds."
    asked = {"role": "assistant"} | as_message(call("get_order", order_id=41))
    chat = [{"role": "user", "content": WHERE}, asked, {"role": "tool", "content": result}]
    found = grounded_reranker.check(chat, f"{result} {SOUND}", context=HANDBOOK).sentences
    assert [(each.evidence.text, each.passage) for each in found] == [(result, None), (HANDBOOK[1], 1)]
