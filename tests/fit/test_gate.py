import random
import re

import numpy as np
import pytest
from support import starter

from grm_rerank import Direction, Example, InputError, Reranker, calibrate, evaluate
from grm_rerank.fit.labelling import changed_fact, with_made_errors
from grm_rerank.fit.solvers import Rows, fit_vectors, unit

pytestmark = pytest.mark.usefixtures("thin_starter")


def stocktaking(number, *, wrong, spans=True):
    """Of the answer's three sentences, one may name things that the context lacks."""
    facts = [f"Shelf {number} holds {count} blue boxes of nails." for count in (11, 12, 13)]
    said = list(facts)
    if wrong:
        said[number % 3] = "Gremlins purchase velvet trombones on every Thursday."
    answer = " ".join(said)
    start = answer.index(said[number % 3])
    return Example(
        question=f"What is on shelf {number}?",
        context=facts,
        candidates=[answer],
        correct=[] if wrong else [0],
        wrong_spans=[[(start, start + len(said[number % 3]))] if wrong else []] if spans else None,
    )


def stock(count, first=0, **options):
    return [stocktaking(number, wrong=number % 2, **options) for number in range(first, first + count)]


@pytest.mark.parametrize("spans", [True, False])
def test_a_gate_finds_the_wrong_sentence_from_spans_or_from_whole_labels(tiny, tmp_path, spans):
    direction = calibrate(tiny, stock(70, spans=spans), max_error=0.3)
    direction.save(tmp_path / "gate")
    assert Direction.load(tmp_path / "gate") == direction
    gate = Reranker.from_pretrained(tiny, direction=tmp_path / "gate")
    for example, supported in zip(stock(2, 100), ([True] * 3, [True, True, False]), strict=True):
        pick = gate.check(example.question, example.candidates[0], context=example.context)
        assert (pick.certified, [each.probability > 0.5 for each in pick.sentences]) == (True, supported)


@pytest.mark.slow
def test_evaluate_reports_sentences_and_marks_them_on_its_page(tiny, tmp_path):
    gate = Reranker.from_pretrained(tiny, direction=calibrate(tiny, stock(30)))
    mislabelled = stocktaking(201, wrong=True).model_copy(update={"correct": [0], "wrong_spans": [[]]})
    report = evaluate(gate, [*stock(20, 100), mislabelled], baselines=["shortest", "word_overlap", "logprob"])
    assert (report.questions, report.sentences.count) == (21, 63)
    assert report.sentences.auroc > 0.9
    assert {
        "shortest",
        "word_overlap",
    } <= report.auroc_baselines.keys() & report.sentences.auroc_baselines.keys()
    report.save_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ">Gremlins purchase velvet trombones on every Thursday.</mark>" in re.sub("</?b>", "", page)
    assert "</b>" in page.rpartition("<mark")[2]


def test_trusted_answers_alone_give_a_gate_that_says_so_and_is_never_certified(tiny):
    trusted = [
        Example(question=each.question, context=each.context, answers=each.candidates)
        for each in stock(60)[::2]
    ]
    direction = calibrate(tiny, trusted, make_errors=True)
    assert (direction.made_labels, direction.threshold, direction.layout) == (True, None, "sentences")
    assert direction.held_out.auroc > 0.7
    with pytest.raises(InputError, match="cannot certify"):
        calibrate(tiny, trusted, make_errors=True, max_error=0.2)
    with pytest.raises(InputError, match="needs a context"):
        calibrate(tiny, [Example(question="Why?", answers=["So."])], make_errors=True)


def test_errors_are_made_both_ways():
    made = with_made_errors(starter("grounded", 30), seed=0)
    pairs = [(made[at - 1], each) for at, each in enumerate(made) if not each.correct]
    changes = {
        (right.candidates != wrong.candidates, right.context != wrong.context) for right, wrong in pairs
    }
    assert changes == {(True, False), (False, True)}


@pytest.mark.parametrize("seed", range(12))
def test_a_changed_fact_is_one_span_and_never_a_citation_or_a_list_marker(seed):
    answer = "1. The ferry to Bergen is free for 30 days [2]."
    context = "The ferry to Bergen is free for 30 days, and that to Narvik for 14."
    changed, (start, end) = changed_fact(answer, context, "", random.Random(seed))
    assert changed != answer
    assert answer.startswith(changed[:start]) and answer.endswith(changed[end:])
    assert changed.startswith("1. ") and changed.endswith(" [2].")


@pytest.mark.parametrize("width", [6, 90])
def test_each_folds_vector_is_shrinkage_lda_that_has_seen_no_label_of_that_fold(width):
    rng = np.random.default_rng(0)
    states, right, folds = rng.normal(size=(40, width)), np.arange(40) % 2 == 0, np.arange(40) % 5

    def fitted(labels):
        return fit_vectors([Rows(states[[at]], labels[[at]], np.ones(1)) for at in range(40)], 2.0, folds)

    residuals = states - np.where(right[:, None], states[right].mean(0), states[~right].mean(0))
    system = residuals.T @ residuals + 2 * width * np.diag(states.var(0))
    expected = np.linalg.solve(system, states[right].mean(0) - states[~right].mean(0))
    assert fitted(right)[-1] == pytest.approx(unit(expected), abs=2e-3)
    assert fitted(right ^ (folds == 3))[3] == pytest.approx(fitted(right)[3], abs=1e-6)


@pytest.mark.parametrize(
    ("spans", "cause"),
    [([[(0, 9)]], "not in the 3 characters"), ([[], []], "each of the 1"), ([[(2, 1)]], "not in")],
)
def test_spans_must_fit(spans, cause):
    with pytest.raises(InputError, match=cause):
        Example(question="Why?", candidates=["So."], correct=[], wrong_spans=spans)
