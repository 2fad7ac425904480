"""A gate's two errors, from marks that were not made on a fair sample.

People mark the doubtful rows first. So a row that was chosen stands for itself alone, and a row that was drawn at
random also stands for the unmarked rows that lie nearer to it in confidence than to any other such row.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import beta, binom

from grm_rerank.fit.stats.bound import SIGNIFICANCE
from grm_rerank.records.base import Array

THRESHOLDS = np.arange(101) / 100
_MOST_TO_CERTIFY = 5_000  # rows that pass


class Shares(NamedTuple):
    """At each threshold, with its 95% interval."""

    value: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Marked:
    confidence: Array
    right: Array
    drawn: Array
    unmarked: Array  # the confidences of the other rows, in order

    @property
    def speaks_for_all(self) -> bool:
        return bool(self.drawn.any()) or not len(self.unmarked)

    @property
    def weights(self) -> Array:
        """How many rows each stands for."""
        weights: Array = np.sum(self._sides(np.zeros(1)), axis=0)[0]
        return weights

    def errors(self, thresholds: Array = THRESHOLDS) -> tuple[Shares | None, Shares | None]:
        """The share of right answers that are blocked, and that of wrong ones that pass."""
        if not self.speaks_for_all:
            return None, None
        blocked, passed = self._sides(thresholds)
        return _shares(blocked, passed, self.right), _shares(passed, blocked, ~self.right)

    def draws_to_certify(self, threshold: float, max_error: float) -> int | None:
        """About how many more, if they err as often as those so far. None if that is too often.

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
        """For each threshold and each mark, how many of the rows that it stands for are blocked, and how many pass."""
        blocked = (self.confidence < thresholds[:, None]).astype(float)
        passed = 1 - blocked
        draws = np.flatnonzero(self.drawn)[np.argsort(self.confidence[self.drawn], kind="stable")]
        if len(draws):
            edges = np.tile(self._edges(self.confidence[draws]), (len(thresholds), 1))
            below, draws_below = (
                np.searchsorted(each, thresholds) for each in (self.unmarked, self.confidence[draws])
            )
            # Where there are draws on both sides, none speaks for a row on the other.
            split = np.flatnonzero((draws_below > 0) & (draws_below < len(draws)))
            edges[split, draws_below[split]] = below[split]
            blocked[:, draws] += np.diff(np.minimum(edges, below[:, None]))
            passed[:, draws] += np.diff(np.maximum(edges, below[:, None]))
        return blocked, passed

    def _edges(self, draws: Array) -> Array:
        """Of the run of unmarked rows around each. Rows of one confidence are shared out evenly among its draws."""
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
    """Each side's total is taken for a gamma variable, as by Fay and Feuer (1997).

    One mark more, of the usual weight on that side, allows for the errors that no draw has hit. With equal weights this
    is Clopper and Pearson's limit.
    """
    usual = (part**2).sum(axis=1) / part.sum(axis=1).clip(min=1)
    sides = (np.column_stack([part[:, counted], usual]), rest[:, counted])
    (ours, theirs), squares = [each.sum(axis=1) for each in sides], [(each**2).sum(axis=1) for each in sides]
    with np.errstate(divide="ignore", invalid="ignore"):
        split = beta.ppf(0.975, ours**2 / squares[0], theirs**2 / squares[1])
        limit = 1 / (1 + (1 - split) * squares[1] * ours / (split * squares[0] * theirs))
    return np.where(theirs == 0, 1.0, np.where(ours == 0, 0.0, limit))
