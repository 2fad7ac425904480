"""Figures of merit, and how far to trust them when questions come in correlated groups."""

from collections.abc import Callable

import numpy as np
from scipy.stats import norm, rankdata

from grm_rerank.scoring.estimate import Estimate
from grm_rerank.scoring.recipe import Array

_RESAMPLES = 1_000
_SIGN_FLIPS = 10_000
_Z = float(norm.ppf(0.975))


def auroc(right: Array, scores: Array) -> float:
    """The chance that a right answer outscores a wrong one, ties counting half. NaN without both."""
    right = np.asarray(right, dtype=bool)
    rights, wrongs = int(right.sum()), int((~right).sum())
    if not rights or not wrongs:
        return np.nan
    return float(rankdata(scores)[right].sum() - rights * (rights + 1) / 2) / (rights * wrongs)


def reliability(right: Array, confidence: Array, bins: int = 10) -> list[tuple[float, float, int]]:
    """The mean confidence, the accuracy and the size of each of `bins` bins of equal count."""
    members = np.array_split(np.argsort(confidence, kind="stable"), min(bins, len(right)))
    return [(float(confidence[each].mean()), float(right[each].mean()), len(each)) for each in members]


def calibration_error(right: Array, confidence: Array) -> float:
    gaps = [abs(claimed - found) * size for claimed, found, size in reliability(right, confidence)]
    return sum(gaps) / len(right)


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


def calibration_estimate(right: Array, confidence: Array, groups: Array, seed: int = 0) -> Estimate:
    """Noise only ever adds to this error, and resampling adds it again, so the interval is reflected."""
    error = bootstrap(calibration_error, right, confidence, groups=groups, seed=seed)
    assert error is not None
    return Estimate(error, max(0, min(error, 2 * error - error.high)), max(error, 2 * error - error.low))


def paired_p_value(differences: Array, groups: Array, seed: int = 0) -> float:
    """Two-sided, by flipping whole groups' signs. On right-or-wrong outcomes it is McNemar's exact test."""
    totals = np.bincount(groups, weights=differences)
    totals = totals[totals != 0]
    rng = np.random.default_rng(seed)
    flipped = np.array([rng.choice((-1, 1), len(totals)) @ totals for _ in range(_SIGN_FLIPS)])
    return float(1 + np.sum(np.abs(flipped) >= abs(totals.sum()) - 1e-9)) / (1 + _SIGN_FLIPS)
