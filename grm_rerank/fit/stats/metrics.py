"""Figures of merit, and how far to trust them when questions come in correlated groups."""

from collections.abc import Callable

import numpy as np
from scipy.stats import norm

from grm_rerank.fit.stats.estimate import Estimate
from grm_rerank.records.base import Array

_BINS = 10
_RESAMPLES = 1_000
_SIGN_FLIPS = 10_000
_Z = float(norm.ppf(0.975))


def auroc(right: Array, scores: Array, weights: Array | float = 1.0) -> float:
    """The chance that a right answer outscores a wrong one, ties counting half. NaN without both."""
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
    """A mean of values from 0 to 1 with Wilson's interval, on as many questions as the groups are worth."""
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
    """Two-sided, by flipping whole groups' signs. On right-or-wrong outcomes it is McNemar's exact test."""
    totals = np.bincount(groups, weights=differences)
    totals = totals[totals != 0]
    rng = np.random.default_rng(seed)
    flipped = np.array([rng.choice((-1, 1), len(totals)) @ totals for _ in range(_SIGN_FLIPS)])
    return float(1 + np.sum(np.abs(flipped) >= abs(totals.sum()) - 1e-9)) / (1 + _SIGN_FLIPS)
