"""Votes among sentences and worked solutions."""

import json
from collections import Counter
from dataclasses import replace
from itertools import chain, islice, repeat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TOOLS, call, completion, marked, stand_in

from grm_rerank import Example, Query, Reranker, Sample, calibrate, evaluate
from grm_rerank.direction.heads import Linear, features_of
from grm_rerank.generators import OpenAIGenerator
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.ranking import decliners_prevail
from grm_rerank.judge.verdicts import answer_features
from grm_rerank.read.case import prepare

pytestmark = pytest.mark.usefixtures("thin_starter")

FRANCE = "What is the capital of France?"
APPLES = "A box holds 12 apples. How many apples are in 6 boxes?"


def among(reranker, question, samples, **options):
    return reranker.answer(question, lambda *_: samples, n=len(samples), **options)


@pytest.mark.parametrize(
    "apart",
    [
        ["a - b", "a + b", "a * b", "a + b + 1"],
        ["AA", "Aa", "aa"],
        ["notifications on", "notifications off", "lost card", "stolen card"],
        ["SELECT id FROM orders WHERE total < 100", "SELECT id FROM orders WHERE total > 100"],
        ["$40", "€40", "40%", "-40", "4.0", ".4"],
        ["cd ..", "cd .", "cd", "1/2/2020", "2/4/2020", "if a:\n  b\nc", "if a:\n  b\n  c"],
        [f"3 * 4 = 12\n12 + 5 = 17\n{end}" for end in ("So yes, she has enough.", "So no, she has not.")],
        [f"3 * 4 = {sum}\n5 * 1 = {sum}\nHope that helps." for sum in (12, 13)],
        [f"60 * 3 = 180\n1 + 2 = 3\nThe answer is 3 hours {rest} minutes" for rest in (20, 45)],
        [rf"x = \boxed{{{x}}} and y = \boxed{{5}}" for x in (2, 3)],
        [f'{{"name": "Q1", "input": "2+2", "output": {sum}}}' for sum in (4, 5)],
        ["CO", "Co", "C#", "C++", "C"],
        ["3.10", "3.1", "Mg", "mg", "02134", "2134", "5 Pa", "5 pa"],
        ['{"on": true}', '{"on": "true"}', "[1, 2]", "[2, 1]"],
    ],
)
def test_samples_that_may_differ_are_never_one_vote(apart):
    assert len(prepare(Query(question="Which?", candidates=apart), "samples", "auto").answers) == len(apart)


@pytest.mark.parametrize(
    "same",
    [
        ["Paris", "paris.", "**Paris**", '"PARIS"', " Paris。"],
        ["No", "no."],
        ["a+b", "a + b", "`a + b`"],
        ["1,200", "1200.0", "\\boxed{1200}", "The answer is 1200."],
        ['{"a": 1, "b": 2.0}', '```json\n{"b": 2, "a": 1}\n```'],
    ],
)
def test_samples_of_the_same_form_are_one_vote(same):
    assert len(prepare(Query(question="Which?", candidates=same), "samples", "auto").answers) == 1


@given(st.lists(st.integers(0, 4), min_size=2, max_size=8), st.permutations(range(5)), st.integers(0, 7))
def test_another_vote_lowers_no_feature_of_an_answer(samples, merits, place):
    texts = ["red wine", "Red wine.", "white wine", "red", "beer"]
    lone = Linear(form="logistic", weights={"score": 1}, bias=0)

    def features(numbers, index):
        case = prepare(
            Query(question="Which?", candidates=[texts[each] for each in numbers]), "samples", "auto"
        )
        scores = np.array([merits[texts.index(text)] for text in case.texts])
        _, found = answer_features(case, {"score": scores}, ["seconded"], lone)
        row = next(row for row, answer in enumerate(case.answers) if index in answer.indices)
        return np.array([found[name][row] for name in features_of(["consensus"])])

    place %= len(samples)
    twin = 1 - samples[place] if samples[place] < 2 else samples[place]
    assert (features([*samples, twin], place) >= features(samples, place) - 1e-9).all()


def test_no_score_overturns_a_large_majority(open_reranker):
    direction = open_reranker.direction
    head = direction.heads["confidence"]
    head = head.model_copy(update={"weights": head.weights | {"score": 1e4}})
    swayed = Reranker(
        Pipeline(
            open_reranker.pipeline.reader,
            direction.model_copy(update={"heads": direction.heads | {"confidence": head}}),
            None,
        )
    )
    worse, better = np.array(["Lyon", "Paris"])[swayed.score(FRANCE, ["Lyon", "Paris"]).argsort()].tolist()
    winners = [among(swayed, FRANCE, [better] + [worse] * votes).answer for votes in (3, 4, 5, 7)]
    assert winners == [better, better, worse, worse]


@pytest.mark.parametrize("gap", [" ", "\n", "\n\n"])
def test_each_step_of_a_solution_gets_a_verdict_and_none_is_ever_dropped(reranker, gap):
    steps = ["Each box has 12 apples.", "So there are 12 + 6 = 18.", "The answer is 18."]
    pick = reranker.check(APPLES, gap.join(steps), threshold=1, unsupported="drop")
    assert [(each.step, each.text) for each in pick.sentences] == list(enumerate(steps, 1))
    assert (pick.task, pick.answer) == ("reasoning", None)
    assert pick.confidence == pytest.approx(min(each.probability for each in pick.sentences))


def test_worked_solutions_go_to_their_own_task_and_merge_by_value(reranker):
    solutions = [
        "There are 12 + 6 = 18 apples.\n\\[\n\\boxed{18}\n\\]",
        "Each box has 12, so 12 * 6 = 72.\n\\[\n\\boxed{72}\n\\]",
        "6 * 12 = 72 apples in all.\n#### 72.0",
        "<think>So 12 * 6 = 90?</think>We get 6 x 12 = 72. The answer is $72$.",
        Sample("<think>12 * 6 = 72", "length"),
    ]
    for pick in (among(reranker, APPLES, solutions), reranker.pick(APPLES, solutions[:4])):
        assert (pick.task, [each.indices for each in pick.ranking]) == ("reasoning", [[1, 2, 3], [0]])


def test_refusals_and_filtered_samples_are_no_answers(reranker):
    refusals = ["I don't know.", "Sorry, I can't answer that."]
    assert (
        among(reranker, FRANCE, [*refusals, Sample("Paris", "content_filter"), *["Lyon"] * 3]).answer
        == "Lyon"
    )
    pick = among(reranker, FRANCE, refusals)
    assert (bool(pick), pick.reason, pick.confidence) == (False, "refusal", 0)


@pytest.mark.parametrize(
    ("votes", "confidence", "threshold", "prevail"),
    [
        ({"claim": 4, "unwilling": 4}, 0.1, None, False),
        ({"claim": 1, "refusal": 3}, 0.49, 0, True),
        ({"claim": 1, "refusal": 3}, 0.5, None, False),
        ({"claim": 1, "none": 3}, 0.6, 0.7, True),
        ({"claim": 1, "refusal": 2, "unwilling": 1}, 0.6, None, False),
        ({"claim": 3, "refusal": 1, "unwilling": 3}, 1, None, True),
    ],
)
def test_when_those_that_decline_prevail(votes, confidence, threshold, prevail):
    assert decliners_prevail(Counter(votes), confidence, threshold) is prevail


def test_a_majority_that_will_not_act_beats_a_call_too(reranker):
    samples = [
        *[json.dumps(call("cancel_order", order_id=41))] * 3,
        *["I'm sorry, I can't help with that."] * 4,
    ]
    answered = reranker.answer("Cancel order 41.", lambda *_, tools: samples, n=7, tools=TOOLS)
    for pick in (answered, reranker.pick("Cancel order 41.", samples, tools=TOOLS)):
        assert (pick.answer, pick.reason) == (None, "refusal")


@pytest.mark.parametrize(
    ("reply", "rounds"), [("I don't know.", [3, 1]), ("I'm sorry, I can't help with that.", [3])]
)
def test_samples_that_do_not_know_do_not_stop_the_drawing_as_votes_would(reranker, reply, rounds):
    asked = []
    pick = reranker.answer(FRANCE, lambda _, n: asked.append(n) or [reply] * n, stop_early=True)
    assert (pick.reason, asked) == ("refusal", rounds)


def test_solutions_that_reach_one_value_in_other_words_bear_each_other_out():
    solutions = [
        f"6 * 12 = 72.\n{end}" for end in ("So there are 72.", "It makes 72 apples.", "So there are 70.")
    ]
    case = prepare(Query(question=APPLES, candidates=solutions), "samples", "auto")
    lone = Linear(form="logistic", weights={"score": 1}, bias=0)
    _, features = answer_features(case, {"score": np.zeros(3)}, ["seconded"], lone)
    assert (features["seconded"].tolist(), (3 * features["agreed_with"]).tolist()) == ([0, 0, 0], [1, 1, 0])


def test_refusals_that_the_api_marks_are_refusals_too(tiny_reranker):
    with stand_in(lambda _: (200, completion({"refusal": "No."}, {"refusal": "Never."}))) as (url, _):
        assert tiny_reranker.answer(FRANCE, OpenAIGenerator("m", base_url=url), n=2).reason == "refusal"


def test_refusals_cast_no_vote_and_support_nothing_whatever_their_words():
    query = Query(question=APPLES, candidates=["No idea if it is 12.", "No idea if it is 12.", "It is 12."])
    case = replace(prepare(query, "samples", "math"), text_kinds=["refusal", "claim"])
    lone = Linear(form="logistic", weights={"score": 1}, bias=0)
    _, features = answer_features(case, {"score": np.zeros(2)}, ["seconded"], lone)
    assert [(each.indices, each.declines) for each in case.answers] == [([2], False), ([0, 1], True)]
    assert not features["agreed_with"][0].any()


def test_a_sample_that_was_cut_off_after_it_had_answered_still_counts(reranker):
    late, early = (
        Sample(text, "length") for text in ("The capital of France is Paris. It lies on", "Paris is the")
    )
    assert [among(reranker, FRANCE, [each] * 5 + ["Lyon"]).index for each in (late, early)] == [0, 5]


def test_json_numbers_merge(tiny_reranker):
    assert among(tiny_reranker, "Item?", ['{"a": 42}', '{"a": 42.0}'], key="json").ranking[0].votes == 2


@pytest.mark.parametrize(
    ("script", "rounds"),
    [
        ("aaaaaaaa", [3]),
        ("abaaaaaa", [3, 2]),
        ("abcdefgh", [3, 1]),
        ("abcaaaaa", [3, 1, 2]),
        ("abababab", [3, 2, 2, 1]),
    ],
)
def test_stopping_early_draws_until_one_answer_is_three_ahead_or_none_agree(tiny_reranker, script, rounds):
    lines, asked = iter(str(ord(each)) for each in script), []

    def generator(messages, n):
        asked.append(n)
        return [next(lines) for _ in range(n)]

    tiny_reranker.answer("Item?", generator, stop_early=True)
    assert asked == rounds


def test_a_seeded_generator_moves_on_between_rounds(tiny_reranker):
    def respond(body):
        return 200, completion(*(str(body["seed"] + each) for each in range(body["n"])))

    with stand_in(respond) as (url, _):
        pick = tiny_reranker.answer(
            "Item?", OpenAIGenerator("m", base_url=url, seed=10), n=12, stop_early=True
        )
    assert sorted(each.text for each in pick.ranking) == list(map(str, range(10, 16)))


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_certificate_is_for_the_procedure_that_was_used(tiny, stop_early):
    examples = [
        Example(
            question=each.question, candidates=[f"{n + 500} no", *[f"{n} yes"] * 5], correct=[1, 2, 3, 4, 5]
        )
        for n, each in enumerate(marked(70))
    ]
    reranker = Reranker.from_pretrained(
        tiny, direction=calibrate(tiny, examples[:60], max_error=0.3, stop_early=stop_early)
    )
    picks = {
        early: reranker.answer("Item?", lambda _, n: ["7 yes"] * n, n=6, stop_early=early)
        for early in (False, True)
    }
    assert {early for early, pick in picks.items() if pick.certified} == {stop_early}
    report = evaluate(reranker, examples, baselines=["agreement", "best_position"], stop_early=stop_early)
    assert {len(each.candidates) for each in report.results} == {5 if stop_early else 6}
    assert report.baselines == {"agreement": 1, "best_position": 1}


def test_an_answer_that_comes_after_samples_that_do_not_know_can_still_win(reranker):
    replies = chain(["I don't know."] * 3, repeat("Paris"))
    pick = reranker.answer(FRANCE, lambda _, n: list(islice(replies, n)), n=16, stop_early=True)
    assert pick.answer == "Paris"
