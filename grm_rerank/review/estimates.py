"""Estimate from the marks a gate's two error rates, and whether adapting the gate to them would improve it.

People mark the doubtful rows first. So a row that was chosen stands for itself alone, and a row that was drawn at
random also stands for the unmarked rows that lie nearer to it in confidence than to any other such row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.stats import beta, binom

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.fit.api import calibrate
from grm_rerank.fit.finding import Progress, no_progress
from grm_rerank.fit.labelled import FOLDS, assign_folds, groups_of, label
from grm_rerank.fit.stats import SIGNIFICANCE, Estimate, auroc, bootstrap
from grm_rerank.judge.route import Route, Terms, checks_calls
from grm_rerank.judge.verdicts import verdicts_of
from grm_rerank.records.base import Array, Record
from grm_rerank.records.queries import Example
from grm_rerank.reranker import Reranker
from grm_rerank.review.marks import confidence_of

THRESHOLDS = np.arange(101) / 100
_MOST_TO_CERTIFY = 5_000  # rows that pass

FEWEST_OF_EACH = 8  # right and wrong marks


class Shares(NamedTuple):
    """A share at each threshold, with its 95% interval."""

    value: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Marked:
    confidence: Array
    right: Array
    drawn: Array
    unmarked: Array  # the sorted confidences of the unmarked rows

    @property
    def speaks_for_all(self) -> bool:
        return bool(self.drawn.any()) or not len(self.unmarked)

    @property
    def weights(self) -> Array:
        """How many rows each mark stands for."""
        weights: Array = np.sum(self._sides(np.zeros(1)), axis=0)[0]
        return weights

    def errors(self, thresholds: Array = THRESHOLDS) -> tuple[Shares | None, Shares | None]:
        """The share of right answers that are blocked, and that of wrong ones that pass."""
        if not self.speaks_for_all:
            return None, None
        blocked, passed = self._sides(thresholds)
        return _shares(blocked, passed, self.right), _shares(passed, blocked, ~self.right)

    def draws_to_certify(self, threshold: float, max_error: float) -> int | None:
        """Estimate how many more draws a certificate needs, at the error rate so far. Give None if that is too high.

        `calibrate` tests on half of its examples, and only on those that pass.
        """
        passing = self.right[self.drawn & (self.confidence >= threshold)]
        rate = float(np.mean(~passing)) if len(passing) else 0.0
        counts = np.arange(1, _MOST_TO_CERTIFY)
        enough = counts[binom.cdf(np.ceil(rate * counts), counts, max_error) <= SIGNIFICANCE]
        passes = np.concatenate([self.confidence, self.unmarked]) >= threshold
        share = passes.sum() / max(1, len(passes))
        if not (len(enough) and share):
            return None
        return max(0, math.ceil(2 * enough[0] / share) - int(self.drawn.sum()))

    def _sides(self, thresholds: Array) -> tuple[Array, Array]:
        """For each threshold and mark, count the blocked and the passed rows that the mark stands for."""
        blocked = (self.confidence < thresholds[:, None]).astype(float)
        passed = 1 - blocked
        draws = np.flatnonzero(self.drawn)[np.argsort(self.confidence[self.drawn], kind="stable")]
        if len(draws):
            edges = np.tile(self._edges(self.confidence[draws]), (len(thresholds), 1))
            below, draws_below = (
                np.searchsorted(each, thresholds) for each in (self.unmarked, self.confidence[draws])
            )
            # If there are draws on both sides of a threshold, none stands for a row on the other side.
            split = np.flatnonzero((draws_below > 0) & (draws_below < len(draws)))
            edges[split, draws_below[split]] = below[split]
            blocked[:, draws] += np.diff(np.minimum(edges, below[:, None]))
            passed[:, draws] += np.diff(np.maximum(edges, below[:, None]))
        return blocked, passed

    def _edges(self, draws: Array) -> Array:
        """Give the bounds of the unmarked rows that each draw stands for. Tied draws share their rows evenly."""
        first, last = np.searchsorted(self.unmarked, draws), np.searchsorted(self.unmarked, draws, "right")
        first_draw, last_draw = np.searchsorted(draws, draws), np.searchsorted(draws, draws, "right")
        places = first + (last - first) * (np.arange(len(draws)) - first_draw + 0.5) / (
            last_draw - first_draw
        )
        return np.round([0, *(places[1:] + places[:-1]) / 2, len(self.unmarked)])


def _shares(part: Array, rest: Array, counted: Array) -> Shares | None:
    """`part` and `rest` have a row for each threshold, with the weight that each mark has on that side of it."""
    if not counted.any():
        return None
    value = part[:, counted].sum(axis=1) / (part + rest)[:, counted].sum(axis=1)
    return Shares(value, 1 - _upper_limit(rest, part, counted), _upper_limit(part, rest, counted))


def _upper_limit(part: Array, rest: Array, counted: Array) -> Array:
    """Give a share's upper limit, treating each side's total as a gamma variable, as Fay and Feuer (1997) do.

    One extra mark, of the usual weight on that side, allows for errors that no draw has hit. With equal weights this
    is Clopper and Pearson's limit.
    """
    usual = (part**2).sum(axis=1) / part.sum(axis=1).clip(min=1)
    sides = (np.column_stack([part[:, counted], usual]), rest[:, counted])
    (ours, theirs), squares = [each.sum(axis=1) for each in sides], [(each**2).sum(axis=1) for each in sides]
    with np.errstate(divide="ignore", invalid="ignore"):
        split = beta.ppf(0.975, ours**2 / squares[0], theirs**2 / squares[1])
        limit = 1 / (1 + (1 - split) * squares[1] * ours / (split * squares[0] * theirs))
    return np.where(theirs == 0, 1.0, np.where(ours == 0, 0.0, limit))


class Standing(Record):
    """How well one gate does on the weighted marks."""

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
        """Whether the gain is larger than chance would give."""
        return self.gain.low > 0


def adapted(
    reranker: Reranker,
    gate: Direction,
    examples: Sequence[Example],
    marked: Marked,
    threshold: float,
    progress: Progress,
) -> Adaptation:
    """Adapt and compare. Unweighted marks would test the old gate on its hardest rows, where any other would win."""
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
    if not checks_calls(direction):  # The new gate will leave tool calls to the shipped one.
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
    # The new confidences have another scale, so take the threshold that blocks as many rows. It ignores the labels.
    gaps = np.abs((after < THRESHOLDS[:, None]) @ weights - (before < threshold) @ weights)
    matching = float(THRESHOLDS[np.lexsort((np.abs(THRESHOLDS - threshold), gaps))[0]])
    return Adaptation(direction, standing(before, threshold), standing(after, matching), gain)


def out_of_fold(
    reranker: Reranker, gate: Direction, examples: Sequence[Example], progress: Progress = no_progress
) -> Array:
    """Give each example's confidence from a gate adapted to the other folds. Hidden states come from the cache."""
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
