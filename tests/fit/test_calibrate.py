import pickle

import numpy as np
import pytest
import torch
from support import local_reader, marked, starter, tiny_model

from grm_rerank import CertificationError, Example, GrmWarning, InputError, Reranker, calibrate, evaluate
from grm_rerank.fit.finding import Settings, find_direction
from grm_rerank.fit.fitter import Fitter
from grm_rerank.fit.labelled import assign_folds, halves, infer_kind, label
from grm_rerank.read.reading import layer_at

pytestmark = pytest.mark.usefixtures("thin_starter")


def singles(count):
    return [
        Example(question=f"Item {n}?", candidates=[f"{n} {'yes' if n % 2 else 'no'}"], correct=[0] * (n % 2))
        for n in range(count)
    ]


def sampled(count):
    """The right answer is the commonest, and nothing else marks it."""
    return [
        Example(
            question=f"Item {n}?",
            candidates=[str(n * 31 % 97)] * 3 + [str(n * 17 % 89 + 100 * (n % 2))],
            correct=[0, 1, 2],
        )
        for n in range(1, count)
    ]


def test_the_papers_recipe_exactly(tiny, tokenizer):
    model, examples = tiny_model(), marked(12)

    def state(question, candidate):
        inputs = tokenizer(f"Question: {question}\nAnswer: {candidate}", return_tensors="pt")
        with torch.no_grad():
            last = model(**inputs, output_hidden_states=True).hidden_states[4][0, -1]
        return (last / last.norm()).numpy()

    steps = []
    for example in examples:
        states = [state(example.question, candidate) for candidate in example.candidates]
        steps.append(states.pop(example.correct[0]) - np.mean(states, axis=0))
    expected = np.mean(steps, axis=0) / np.linalg.norm(np.mean(steps, axis=0))

    direction = calibrate(tiny, examples, method="paper", layers=[4], dtype="float32")
    assert direction.vector.ravel() == pytest.approx(expected, abs=1e-4)
    scores = Reranker.from_pretrained(tiny, direction=direction, dtype="float32").score("Why?", ["so"])
    assert scores[0] == pytest.approx(state("Why?", "so") @ expected, abs=1e-4)


def test_the_layers_of_each_method(tiny):
    assert calibrate(tiny, marked(20)).layers == [3, 4]
    assert calibrate(tiny, marked(20), method="paper").layers in ([3], [4])
    assert [layer_at(0.7, depth) for depth in (1, 24, 90)] == [1, 16, 63]


def test_a_model_that_calibrates_itself_keeps_the_layers_that_do_best(tokenizer, monkeypatch):
    reader, losses = local_reader(tiny_model(num_hidden_layers=10), tokenizer=tokenizer), {}
    fit = Fitter.fit

    def recorded(*arguments):
        found = fit(*arguments)
        losses[found.loss] = found.vectors["score"]
        return found

    monkeypatch.setattr(Fitter, "fit", recorded)
    direction = find_direction(reader, marked(40, noise=5), Settings(chooses_layers=True))
    assert direction.layers == [[4, 5, 6], [5, 6, 7]][list(losses).index(min(losses))]
    assert (direction.vector == losses[min(losses)]).all()


def test_confidence_is_fitted_out_of_fold(tiny):
    """Random labels can be fitted perfectly in sample, and must still give no confidence."""
    rng = np.random.default_rng(0)
    noise = [each.model_copy(update={"correct": [int(rng.integers(4))]}) for each in starter("factual", 40)]
    direction = calibrate(tiny, noise)
    seen = Reranker.from_pretrained(tiny, direction=direction).pick_many(each.query() for each in noise)
    assert direction.held_out.accuracy < 0.45
    assert np.mean([pick.confidence for pick in seen]) < 0.5


def test_kinds_are_told_from_the_examples(tiny):
    assert [infer_kind(each) for each in (marked(9), sampled(9), singles(9))] == [
        "options",
        "samples",
        "single",
    ]
    repeated = Example(question="Again?", candidates=["1 yes", "1 no"], correct=[0])
    direction = calibrate(tiny, [*singles(40), repeated])
    assert (direction.kind, direction.n, direction.held_out.questions) == ("single", 1, 42)
    gate = Reranker.from_pretrained(tiny, direction=direction)
    assert gate.check("Item?", "5 yes", threshold=0.5)
    assert not gate.check("Item?", "5 no", threshold=0.5)


def test_votes_are_free_and_a_lone_answer_gets_none(tiny):
    direction = calibrate(tiny, sampled(40))
    assert (direction.signals, direction.n) == (["consensus"], 4)
    reranker = Reranker.from_pretrained(tiny, direction=direction)
    assert reranker.pick("Item?", ["7", "8", "8", "8"]).answer == "8"
    assert reranker.pick("Item?", ["7", "7", "7", "8"]).answer == "7"
    assert list(direction.heads["lone_confidence"].weights) == ["score"]
    assert calibrate(tiny, sampled(9), signals=["auto", "logprob"]).signals == ["consensus", "logprob"]


@pytest.mark.filterwarnings("error::grm_rerank.GrmWarning")
def test_full_depth_signals_are_recorded_and_read_in_the_same_pass(tiny, passes):
    direction = calibrate(tiny, marked(20), signals=["lettered", "logprob"])
    assert direction.signals == ["lettered", "logprob"]
    reranker = Reranker.from_pretrained(tiny, direction=direction)
    passes.clear()
    assert reranker.pick("Item?", ["1 no", "2 yes", "All of the above"]).calibrated
    assert len(passes) == 1
    with pytest.warns(GrmWarning, match="kind"):
        assert 0 < reranker.check("Item?", "2 yes", threshold=0).confidence < 1


@pytest.mark.parametrize("mask", [[0, 0, 1], [False, False, True], np.array([False, True])])
def test_a_mask_is_not_taken_for_indices(mask):
    with pytest.raises(InputError, match="indices"):
        Example(question="Why?", candidates=["a", "b", "c"], correct=mask)


def test_one_odd_row_does_not_make_samples_of_options():
    assert infer_kind([*marked(20), Example(question="Odd?", candidates=["a", "b"], correct=[])]) == "options"


def test_a_group_stays_on_one_side_of_every_split():
    examples = [
        Example(question=f"Q{n % 17}", context=f"C{n}", candidates=["x"], correct=[]) if n % 2
        else Example(question=f"R{n}", context=f"D{n % 10}", candidates=["x"], correct=[0])
        for n in range(60)
    ] + [Example(question=f"S{n}", group=n % 3, candidates=["x"], correct=[0]) for n in range(9)]  # fmt: skip

    def tie(example):
        return (
            example.group
            if example.context is None
            else example.context
            if example.correct
            else example.question
        )

    first, second = halves(examples, seed=1)
    assert first and second
    assert not set(map(tie, first)) & set(map(tie, second))
    folds = assign_folds(label(examples, "single"), seed=1)
    assert len(set(zip(map(tie, examples), folds, strict=True))) == len(set(map(tie, examples)))


def test_options_that_are_always_first_are_shuffled_for_the_lettered_prompt():
    labelled = label(
        [Example(question=f"{n}?", candidates=list("abcd"), correct=[0]) for n in range(40)], "options"
    )
    assert {int(each.right.argmax()) for each in labelled} == {0, 1, 2, 3}
    assert all(each.case.texts[each.right.argmax()] == "a" and each.is_right(0) for each in labelled)


@pytest.mark.parametrize(
    ("examples", "options", "cause"),
    [
        (marked(4), {}, "at least 5 separate questions"),
        (marked(1) * 30, {}, "there are 1 "),
        (singles(40)[::2], {}, "nothing to contrast"),
        (marked(8), {"max_error": 0.1}, "half that max_error leaves"),
        (marked(3400), {}, "limit is 10,000"),
        (marked(9), {"layers": [7]}, "from 1 to 6"),
        (marked(9), {"layers": []}, "layers"),
        (marked(9), {"method": "magic"}, "method"),
        (marked(9), {"max_error": 5}, "max_error"),
        (marked(9), {"signals": ["votes"]}, "votes signal is for samples"),
        ([], {}, "no "),
    ],
)
def test_what_cannot_be_calibrated_says_what_is_needed(tiny, examples, options, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(tiny, examples, **options)


def test_a_certified_threshold_and_the_calls_that_it_vouches_for(tiny):
    direction = calibrate(tiny, marked(160, noise=20), max_error=0.2)
    assert direction.max_error == 0.2
    assert direction.held_out.answered > 0.8
    reranker, asked = (
        Reranker.from_pretrained(tiny, direction=direction),
        ("Item 3?", ["1 no", "2 yes", "3 no"]),
    )
    pick = reranker.pick(*asked)
    assert (pick.certified, pick.threshold) == (True, direction.threshold)
    assert not reranker.pick(*asked, threshold=0).certified
    assert not reranker.pick(*asked, key=str.lower).certified
    assert not reranker.pick(*asked, context="word " * 300).certified
    assert not reranker.check("Item 3?", "2 yes").certified
    whole, trimmed = (
        reranker.pick([{"role": "user", "content": each} for each in ("word " * length, asked[0])], asked[1])
        for length in (3, 300)
    )
    assert (whole.certified, trimmed.certified, "trimmed" in trimmed.notice) == (True, False, True)


def test_certified_samples_need_the_same_n_and_key(tiny):
    reranker = Reranker.from_pretrained(
        tiny, direction=calibrate(tiny, sampled(80), max_error=0.2, key="final_line")
    )

    def generator(messages, n):
        return [f"thought {number}\n7" for number in range(n)]

    pick = reranker.answer("Item?", generator, n=4)
    assert (pick.certified, pick.ranking[0].votes) == (True, 4)
    assert not reranker.answer("Item?", generator, n=5).certified
    assert not reranker.answer("Item?", generator, n=4, key="json").certified


def test_a_rate_out_of_reach_carries_the_direction_and_one_within_reach(tiny):
    examples = marked(60, noise=6)
    with pytest.raises(CertificationError, match="59 of them must be answered") as caught:
        calibrate(tiny, examples, max_error=0.05)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.direction.threshold is None
    assert calibrate(tiny, examples, max_error=error.best_error).threshold is not None


@pytest.mark.slow
def test_the_real_model_learns_from_fifty_questions(small_model):
    examples = starter("factual", 110)
    reranker = Reranker.from_pretrained(small_model, direction=calibrate(small_model, examples[:50]))
    report = evaluate(reranker, examples, baselines=["chance"])
    assert (report.questions, report.left_out) == (60, 50)
    assert report.accuracy > report.baselines["chance"]


def test_a_reranker_lends_its_model_and_keeps_its_direction(tiny, tiny_reranker):
    before = tiny_reranker.direction
    lent = calibrate(tiny_reranker, marked(30))
    assert lent.vector == pytest.approx(calibrate(tiny, marked(30), dtype="float32").vector, abs=1e-4)
    assert tiny_reranker.direction is before
    with pytest.raises(InputError, match="a Reranker has its own"):
        calibrate(tiny_reranker, marked(30), dtype="bfloat16")
