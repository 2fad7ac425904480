"""Certify a threshold by Learn-then-Test (Angelopoulos et al. 2021)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from grm_rerank.fit.stats.metrics import risk_coverage
from grm_rerank.records.base import Array

# The chance of certifying a threshold whose true error rate is above `max_error`.
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Outcomes:
    """Picks on questions that their fit has not seen."""

    right: Array
    confidence: Array
    groups: Array
    succeeded: Array | None = None  # as `right`, but to abstain is a success where no option is right

    def one_per_group(self, rng: np.random.Generator) -> "Outcomes":
        """The binomial test needs independent questions, and those of one group are not."""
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
