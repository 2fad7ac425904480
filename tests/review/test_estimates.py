"""The two errors, from marks on the most doubtful rows and on some that were drawn, against the truth."""

import numpy as np
import pytest
from scipy.stats import binomtest

from grm_rerank.review.estimates import Marked

THRESHOLDS = np.array([0.3, 0.5, 0.8])


def simulated(rng, rows=1000, draws=60):
    """Marked as the page offers them: the most doubtful row, then one at random, and so on."""
    confidence = np.sort(rng.beta(3, 1, rows))
    right, drawn = rng.random(rows) < confidence**0.7, np.zeros(rows, bool)
    drawn[rng.permutation(rows)[:draws]] = True
    is_marked = drawn.copy()
    is_marked[np.flatnonzero(~drawn)[:draws]] = True
    return (
        confidence,
        right,
        is_marked,
        Marked(confidence[is_marked], right[is_marked], drawn[is_marked], confidence[~is_marked]),
    )


def shares(confidence, right):
    blocked = confidence < THRESHOLDS[:, None]
    return np.array([blocked[:, right].mean(axis=1), (~blocked)[:, ~right].mean(axis=1)])


def test_the_weights_undo_the_bias_and_the_intervals_hold():
    rng, misses, plain_misses, covered = np.random.default_rng(0), [], [], []
    for _ in range(300):
        confidence, right, is_marked, marked = simulated(rng)
        truth, (value, low, high) = shares(confidence, right), np.swapaxes(marked.errors(THRESHOLDS), 0, 1)
        assert marked.weights.sum() == len(confidence)
        misses.append(value - truth)
        plain_misses.append(shares(confidence[is_marked], right[is_marked]) - truth)
        covered.append((low <= truth) & (truth <= high))
    assert np.abs(np.mean(plain_misses, axis=0)).max() > 0.3
    assert np.abs(np.mean(misses, axis=0)).max() < 0.05
    assert np.mean(covered, axis=0).min() >= 0.93


def test_with_every_row_marked_the_interval_is_the_exact_binomial_one():
    marked = Marked(np.repeat([0.2, 0.9], [3, 17]), np.ones(20, bool), np.zeros(20, bool), np.zeros(0))
    (value, low, high), wrong_passed = marked.errors(np.array([0.5]))
    assert ([value[0], low[0], high[0]], wrong_passed) == (
        pytest.approx([0.15, *binomtest(3, 20).proportion_ci()]),
        None,
    )


def test_catching_every_wrong_answer_that_was_looked_at_proves_little_about_the_rest():
    confidence, right, drawn = np.repeat([0.1, 0.9], [40, 10]), np.arange(50) >= 40, np.arange(50) >= 40
    marked = Marked(confidence, right, drawn, np.full(1000, 0.9))
    _, (value, _, high) = marked.errors(np.array([0.5]))
    assert (value[0], high[0] > 0.8, set(marked.weights[40:])) == (0, True, {101})


def test_draws_that_err_too_often_can_certify_nothing():
    marked = Marked(np.full(20, 0.9), np.arange(20) >= 3, np.ones(20, bool), np.full(100, 0.9))
    assert (marked.draws_to_certify(0.5, 0.1), marked.draws_to_certify(0.95, 0.2)) == (None, None)
    assert marked.draws_to_certify(0.5, 0.2) > marked.draws_to_certify(0.5, 0.4) > 0
