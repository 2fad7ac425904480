"""Figures with their intervals, and a certified error rate by Learn-then-Test (Angelopoulos et al. 2021)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic_core import CoreSchema, core_schema
from scipy.stats import binom, norm

from grm_rerank.records.base import Array

_BINS = 10
_RESAMPLES = 1_000
_SIGN_FLIPS = 10_000
_Z = float(norm.ppf(0.975))

# The chance of certifying a threshold whose true error rate is above `max_error`.
SIGNIFICANCE = 0.05


class Estimate(float):
    """A float with `low` and `high`. In JSON it is `{"value": ..., "low": ..., "high": ...}`."""

    low: float
    high: float

    def __new__(cls, value: float, low: float, high: float) -> Self:
        estimate = super().__new__(cls, value)
        estimate.low, estimate.high = float(low), float(high)
        return estimate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (float(self), self.low, self.high)

    def shown(self, style: str) -> str:
        """For example, `shown(".1%")` is "58.0% (53.1% to 62.7%)"."""
        return f"{self:{style}} ({self.low:{style}} to {self.high:{style}})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda given: given if isinstance(given, cls) else cls(**given),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda estimate: {"value": float(estimate), "low": estimate.low, "high": estimate.high}
            ),
        )


def auroc(right: Array, scores: Array, weights: Array | float = 1.0) -> float:
    """The chance that a right answer outscores a wrong one, ties counting half. It is NaN if either is missing."""
    right, ranks = np.asarray(right, dtype=bool), np.unique(scores, return_inverse=True)[1]
    if right.all() or not right.any():
        return np.nan
    rights, wrongs = (np.bincount(ranks, own * weights) for own in (right, ~right))
    return float(rights @ (np.cumsum(wrongs) - wrongs / 2) / (rights.sum() * wrongs.sum()))


def _bins(confidence: Array) -> Array:
    """Each pick's bin, among ten of equal count."""
    places = np.argsort(np.argsort(confidence, kind="stable"))
    sizes = [len(each) for each in np.array_split(places, min(_BINS, len(places)))]
    bins: Array = np.repeat(np.arange(len(sizes)), sizes)[places]
    return bins


def reliability(right: Array, confidence: Array) -> tuple[Array, Array]:
    """Each bin's mean confidence, and its accuracy."""
    bins = _bins(confidence)
    return np.bincount(bins, confidence) / np.bincount(bins), np.bincount(bins, right) / np.bincount(bins)


def risk_coverage(right: Array, confidence: Array) -> tuple[Array, Array, Array]:
    """Each distinct threshold from the highest down, how many it answers, and how many of those wrongly."""
    order = np.argsort(-confidence)
    ends = np.flatnonzero(np.diff(confidence[order], append=-np.inf))
    return confidence[order][ends], ends + 1, np.cumsum(~right.astype(bool)[order])[ends]


def share(values: Array, groups: Array) -> Estimate:
    """Give a mean of values from 0 to 1, with Wilson's interval at the groups' effective sample size."""
    mean, count = float(np.mean(values)), float(len(values))
    deviations = np.bincount(groups, weights=values - mean)
    if (variance := float(deviations @ deviations) / count**2) > 1e-12:
        count = min(count, mean * (1 - mean) / variance)
    else:
        count = len(np.unique(groups))
    pull = _Z**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    margin = _Z * float(np.sqrt((mean * (1 - mean) + pull / 4) / count)) / (1 + pull)
    return Estimate(mean, max(0.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin)))


def bootstrap(
    statistic: Callable[..., float], *columns: Array, groups: Array, seed: int = 0
) -> Estimate | None:
    """A statistic of the columns, with an interval from resampling whole groups. None if it is undefined."""
    if not len(groups) or np.isnan(value := statistic(*columns)):
        return None
    rng = np.random.default_rng(seed)
    _, members = np.unique(groups, return_inverse=True)
    count = members.max() + 1
    values = []
    for _ in range(_RESAMPLES):
        drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        rows = np.repeat(np.arange(len(members)), drawn[members])
        values.append(statistic(*(column[rows] for column in columns)))
    low, high = np.nanpercentile(values, [2.5, 97.5]).tolist()
    return Estimate(value, low, high)


def calibration_error(right: Array, confidence: Array, groups: Array, seed: int = 0) -> Estimate:
    """The mean gap between the bins' confidence and their accuracy.

    Noise can add to it in every bin at once, but can take from it only on balance. Resampling the error
    itself would miss that, and would put a perfect confidence's interval above zero.
    """
    bins, misses = _bins(confidence), confidence - right

    def gaps(misses: Array, bins: Array) -> Array:
        return np.bincount(bins, misses, minlength=_BINS) / len(misses)

    found = gaps(misses, bins)
    error = float(np.abs(found).sum())
    added = bootstrap(
        lambda *drawn: np.abs(gaps(*drawn) - found).sum(), misses, bins, groups=groups, seed=seed
    )
    signed = bootstrap(np.mean, misses * np.sign(found)[bins], groups=groups, seed=seed)
    assert added is not None and signed is not None
    return Estimate(error, max(0, error - added.high), min(1, max(error, signed.high)))


def paired_p_value(differences: Array, groups: Array, seed: int = 0) -> float:
    """Give a two-sided p-value by flipping whole groups' signs. On right-or-wrong outcomes it is McNemar's test."""
    totals = np.bincount(groups, weights=differences)
    totals = totals[totals != 0]
    rng = np.random.default_rng(seed)
    flipped = np.array([rng.choice((-1, 1), len(totals)) @ totals for _ in range(_SIGN_FLIPS)])
    return float(1 + np.sum(np.abs(flipped) >= abs(totals.sum()) - 1e-9)) / (1 + _SIGN_FLIPS)


@dataclass(frozen=True)
class Outcomes:
    """Picks on questions that their fit has not seen."""

    right: Array
    confidence: Array
    groups: Array
    succeeded: Array | None = None  # as `right`, but to abstain is a success where no option is right

    def one_per_group(self, rng: np.random.Generator) -> "Outcomes":
        """Keep one random question of each group, since the binomial test needs independent questions."""
        shuffled = rng.permutation(len(self.groups))
        chosen = shuffled[np.unique(self.groups[shuffled], return_index=True)[1]]
        return Outcomes(self.right[chosen], self.confidence[chosen], self.groups[chosen])


def groups_needed(max_error: float) -> int:
    """The fewest answered groups that can certify `max_error`, if none of them is wrong."""
    return math.ceil(math.log(SIGNIFICANCE) / math.log(1 - max_error))


def certify(learn: Outcomes, test: Outcomes, max_error: float, seed: int) -> float | None:
    """The lowest threshold that `test` vouches for, if any.

    `learn` alone fixes the thresholds and their order, so stopping at the first failure needs no correction
    for the number tried. They start at the likeliest to pass: the very top answers too few to certify anything.
    """
    rng = np.random.default_rng(seed)
    learn, test = learn.one_per_group(rng), test.one_per_group(rng)
    thresholds, answered, wrong = risk_coverage(learn.right, learn.confidence)
    thresholds = thresholds[np.argmin(binom.cdf(wrong, answered, max_error)) :]

    answers = test.confidence >= thresholds[:, None]
    p_values = binom.cdf(np.sum(answers & ~test.right, axis=1), np.sum(answers, axis=1), max_error)
    passed = thresholds[np.logical_and.accumulate(p_values <= SIGNIFICANCE)]
    return float(passed[-1]) if len(passed) else None


def best_error(learn: Outcomes, test: Outcomes, above: float, seed: int) -> float:
    """The lowest whole percentage above `above` that these outcomes certify, or 1.0."""
    rates = [percent / 100 for percent in range(1, 100) if percent / 100 > above]
    return next((rate for rate in rates if certify(learn, test, rate, seed) is not None), 1.0)
