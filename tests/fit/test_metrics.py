import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_auc_score

from grm_rerank.fit import stats

PAIRS = st.lists(st.tuples(st.booleans(), st.integers(0, 6)), min_size=2, max_size=40)


def columns(pairs):
    right, scores = map(np.array, zip(*pairs, strict=True))
    assume(right.any() and not right.all())
    return right, scores / 6


@given(PAIRS)
def test_auroc_is_scikit_learns_with_ties(pairs):
    assert stats.auroc(*columns(pairs)) == pytest.approx(roc_auc_score(*columns(pairs)))


@given(PAIRS)
def test_risk_is_one_minus_scikit_learns_precision(pairs):
    precision, _, thresholds = precision_recall_curve(*columns(pairs))
    ours, answered, wrong = stats.risk_coverage(*columns(pairs))
    assert ours[::-1] == pytest.approx(thresholds)
    assert (wrong / answered)[::-1] == pytest.approx(1 - precision[:-1])


def test_calibration_error_is_scikit_learns_on_equal_count_bins():
    rng = np.random.default_rng(0)
    confidence = rng.random(200)
    right = rng.random(200) < confidence**2
    found, claimed = calibration_curve(right, confidence, n_bins=10, strategy="quantile")
    error = stats.calibration_error(right, confidence, np.arange(200))
    assert error == pytest.approx(np.abs(found - claimed).mean())


@pytest.mark.parametrize("true_error", [0, 0.15])
def test_the_calibration_errors_interval_holds_the_true_one(true_error):
    rng, held = np.random.default_rng(0), 0
    for _ in range(50):
        confidence = rng.uniform(0.2, 1, 100)
        error = stats.calibration_error(rng.random(100) < confidence - true_error, confidence, np.arange(100))
        held += error.low <= true_error <= error.high
        assert error.high - error.low < 0.35
    assert held >= 45


@pytest.mark.parametrize("right", [0, 7, 30])
def test_a_share_of_independent_questions_has_wilsons_interval(right):
    estimate = stats.share(np.arange(30) < right, np.arange(30))
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(right, 30).proportion_ci(method="wilson"))
    assert pickle.loads(pickle.dumps(estimate)).high == estimate.high


def test_copies_of_a_question_do_not_narrow_an_interval():
    right, groups = np.arange(30) < 12, np.arange(30)
    copied = np.repeat(right, 10), np.repeat(groups, 10)
    assert stats.share(*copied).low == pytest.approx(stats.share(right, groups).low)
    assert stats.bootstrap(np.mean, copied[0], groups=copied[1]).low == pytest.approx(0.23, abs=0.04)


def test_the_paired_test_is_mcnemars():
    differences = np.array([1] * 14 + [-1] * 5 + [0] * 30)
    assert stats.paired_p_value(differences, np.arange(49)) == pytest.approx(
        binomtest(14, 19).pvalue, abs=0.01
    )
    assert stats.paired_p_value(np.zeros(5), np.arange(5)) == 1
