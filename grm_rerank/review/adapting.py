"""Adapt a gate to marks, and find out on marks that it has not seen whether it has become better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.fit.api import calibrate
from grm_rerank.fit.finding import Progress, no_progress
from grm_rerank.fit.labelled import FOLDS, assign_folds, groups_of, label
from grm_rerank.fit.stats.estimate import Estimate
from grm_rerank.fit.stats.metrics import auroc, bootstrap
from grm_rerank.judge.route import Route, Terms, checks_calls
from grm_rerank.judge.verdicts import verdicts_of
from grm_rerank.records.base import Array, Record
from grm_rerank.records.examples import Example
from grm_rerank.reranker import Reranker
from grm_rerank.review.estimates import THRESHOLDS, Marked
from grm_rerank.review.items import confidence_of

FEWEST_OF_EACH = 8  # right and wrong marks


class Standing(Record):
    """How one gate does on the marks, each with its weight."""

    threshold: float
    auroc: Estimate
    right_blocked: Estimate
    wrong_passed: Estimate


@dataclass(frozen=True)
class Adaptation:
    direction: Direction
    before: Standing
    after: Standing
    gain: Estimate  # in AUROC

    @property
    def is_better(self) -> bool:
        """Beyond what chance would give."""
        return self.gain.low > 0


def adapted(
    reranker: Reranker,
    gate: Direction,
    examples: Sequence[Example],
    marked: Marked,
    threshold: float,
    progress: Progress,
) -> Adaptation:
    """Without the weights, the old gate would be judged on the rows that it found hardest, and any other would win."""
    if gate.layout != "sentences":
        raise InputError(
            "Only a gate that checks answers against passages can be adapted here. Export the marks."
        )
    if min(marked.right.sum(), (~marked.right).sum()) < FEWEST_OF_EACH or not marked.speaks_for_all:
        raise InputError(
            f"Mark at least {FEWEST_OF_EACH} right and {FEWEST_OF_EACH} wrong answers, with some drawn at random."
        )
    direction = calibrate(
        reranker,
        examples,
        kind="single",
        start_from=gate,
        progress=progress,
        description=f"{len(examples)} marked answers",
    )
    before, after = marked.confidence, out_of_fold(reranker, gate, examples, progress)
    if not checks_calls(direction):  # It will leave them to the shipped gate.
        after = np.where([bool(each.tools) for each in examples], before, after)
    groups, weights = groups_of(label(examples, "single")), marked.weights

    def figure(measure: Callable[..., float], *columns: Array) -> Estimate:
        found = bootstrap(measure, marked.right, weights, *columns, groups=groups)
        assert found is not None  # There are marks of both kinds.
        return found

    def standing(confidence: Array, threshold: float) -> Standing:
        return Standing(
            threshold=threshold,
            auroc=figure(_auroc, confidence),
            right_blocked=figure(lambda right, own, fails: _mean(fails, own * right), confidence < threshold),
            wrong_passed=figure(
                lambda right, own, fails: _mean(~fails, own * ~right), confidence < threshold
            ),
        )

    gain = figure(
        lambda right, own, old, new: _auroc(right, own, new) - _auroc(right, own, old), before, after
    )
    # The new confidences are on another scale. Their threshold blocks as many rows, which the labels have no say in.
    gaps = np.abs((after < THRESHOLDS[:, None]) @ weights - (before < threshold) @ weights)
    matching = float(THRESHOLDS[np.lexsort((np.abs(THRESHOLDS - threshold), gaps))[0]])
    return Adaptation(direction, standing(before, threshold), standing(after, matching), gain)


def out_of_fold(
    reranker: Reranker, gate: Direction, examples: Sequence[Example], progress: Progress = no_progress
) -> Array:
    """The confidence in each, of a gate that was adapted to the other folds. The states come from the cache."""
    folds, found = assign_folds(label(examples, "single"), seed=0), np.zeros(len(examples))
    for fold in range(FOLDS):
        progress("testing", fold, FOLDS)
        direction = calibrate(
            reranker, list(compress(examples, folds != fold)), kind="single", start_from=gate
        )
        found[folds == fold] = confidences(reranker, direction, list(compress(examples, folds == fold)))
    return found


def confidences(reranker: Reranker, direction: Direction, examples: Sequence[Example]) -> list[float]:
    pipeline, route = reranker.pipeline, Route(None, direction, Terms("single", threshold=0))
    cases = [pipeline.reader.prepare(each.query(), "single") for each in examples]
    return [
        confidence_of(
            pipeline.decide(verdicts_of(case, reading.projected(direction.vectors), direction), route)
        )
        for case, reading in zip(cases, pipeline.reader.read(cases, direction.recipe), strict=True)
    ]


def _auroc(right: Array, weights: Array, confidence: Array) -> float:
    return auroc(right, confidence, weights)


def _mean(values: Array, weights: Array) -> float:
    return float(values @ weights / weights.sum()) if weights.any() else np.nan
