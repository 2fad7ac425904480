"""The guarantee, by simulation. Scores are normal, so each threshold's true error rate is known exactly."""

import numpy as np
import pytest
from scipy.stats import norm

from grm_rerank.fit.stats import Outcomes, certify, groups_needed

TRIALS = 1000
ACCURACY = 0.8
SEPARATION = np.sqrt(2) * norm.ppf(0.85)  # for an AUROC of 0.85


def draw(rng, groups, per_group):
    """The questions of a group are right or wrong together, and share most of their score."""
    right = np.repeat(rng.random(groups) < ACCURACY, per_group)
    noise = 0.96 * np.repeat(rng.normal(size=groups), per_group) + 0.28 * rng.normal(size=len(right))
    return Outcomes(right, SEPARATION * right + noise, np.repeat(np.arange(groups), per_group))


def true_error(threshold):
    wrong, right = (1 - ACCURACY) * norm.sf(threshold), ACCURACY * norm.sf(threshold - SEPARATION)
    return wrong / (wrong + right)


def simulate(max_error, groups, per_group=1, prepare=lambda outcomes: outcomes):
    """The share of trials that certify, and the share that certify a threshold which breaks the bound."""
    rng = np.random.default_rng(0)
    thresholds = [
        certify(
            prepare(draw(rng, groups, per_group)), prepare(draw(rng, groups, per_group)), max_error, trial
        )
        for trial in range(TRIALS)
    ]
    certified = np.array([threshold for threshold in thresholds if threshold is not None])
    return len(certified) / TRIALS, np.sum(true_error(certified) > max_error) / TRIALS


@pytest.mark.parametrize(
    ("max_error", "groups", "per_group"), [(0.1, 200, 1), (0.1, 200, 8), (0.15, 60, 10), (0.1, 500, 1)]
)
def test_the_bound_holds(max_error, groups, per_group):
    certified, broken = simulate(max_error, groups, per_group)
    print(f"certified {certified:.1%}, broken {broken:.1%}")  # noqa: T201
    assert certified > 0.2
    assert broken <= 0.05


def test_it_is_not_vacuous():
    assert 0.4 < simulate(0.1, 200)[0] < 0.7


def test_correlated_questions_taken_as_independent_would_break_it():
    def ungrouped(outcomes):
        return Outcomes(outcomes.right, outcomes.confidence, np.arange(len(outcomes.right)))

    assert simulate(0.1, 30, 10, ungrouped)[1] > 0.1


@pytest.mark.parametrize(("max_error", "needed"), [(0.05, 59), (0.1, 29), (0.2, 14)])
def test_the_fewest_groups_that_certify(max_error, needed):
    def flawless(count):
        return Outcomes(np.ones(count, bool), np.full(count, 0.9), np.arange(count))

    assert groups_needed(max_error) == needed
    assert certify(flawless(99), flawless(needed), max_error, 0) == 0.9
    assert certify(flawless(99), flawless(needed - 1), max_error, 0) is None
