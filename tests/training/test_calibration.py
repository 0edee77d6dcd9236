import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from training.calibration import fit_calibration


@pytest.fixture(scope="module")
def sample():
    """Logits that need a slope of 0.6 and an intercept of -1, and labels that are only partly observed."""
    random = np.random.default_rng(0)
    logits, observed = random.normal(0, 2, 100_000), random.choice([0.1, 0.5, 1], 100_000)
    return logits, random.random(100_000) < observed * expit(0.6 * logits - 1), observed


def test_the_true_scale_is_recovered_from_labels_that_are_partly_observed(sample):
    logits, labels, observed = sample
    slope, intercept, loss = fit_calibration(*sample)
    assert (slope, intercept) == pytest.approx((0.6, -1), abs=0.03)
    predicted = observed * expit(slope * logits + intercept)
    assert loss == pytest.approx(log_loss(labels, predicted, normalize=False))
    assert fit_calibration(logits, labels, np.ones(len(logits)))[1] < -1.6


def test_a_given_slope_stays(sample):
    assert fit_calibration(*sample, slope=0.6)[:2] == pytest.approx((0.6, -1), abs=0.03)
    assert fit_calibration(*sample, slope=2)[0] == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize("labels", [[0, 0, 0], [1, 1, 1], [0, 0, 1], [1, 0, 0]])
def test_a_handful_of_labels_hardly_move_it(labels):
    found = fit_calibration(np.array([-1.0, 0, 1]), np.array(labels), np.ones(3))
    assert found[:2] == pytest.approx((1, 0), abs=0.15)


def test_no_rows_or_broken_logits_change_nothing_and_extreme_ones_stay_finite():
    assert fit_calibration(*np.zeros((3, 0))) == (1, 0, 0)
    assert fit_calibration(np.array([np.nan]), np.ones(1), np.ones(1)) == (1, 0, np.inf)
    assert np.isfinite(fit_calibration(np.array([-1e4, 1e4]), np.array([1, 0]), np.ones(2))).all()
