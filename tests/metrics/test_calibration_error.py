import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, log_loss

from coordination.metrics import brier, ece, fit_temperature, mce, nll, reliability_curve


def predictions(size=500, seed=0):
    """Logits, and labels drawn from their softmax."""
    generator = np.random.default_rng(seed)
    logits = 2 * generator.normal(size=(size, 4))
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)


def test_nll_and_brier_agree_with_scikit_learn():
    logits, labels = predictions()
    probs = softmax(logits, axis=1)
    assert nll(probs, labels) == pytest.approx(log_loss(labels, probs))
    by_class = [brier_score_loss(labels == c, probs[:, c]) for c in range(4)]
    assert brier(probs, labels) == pytest.approx(sum(by_class))


@pytest.mark.parametrize(("ours", "theirs"), [("width", "uniform"), ("mass", "quantile")])
def test_reliability_agrees_with_scikit_learn(ours, theirs):
    logits, labels = predictions()
    probs = softmax(logits, axis=1)
    accuracy, confidence = calibration_curve(
        probs.argmax(axis=1) == labels, probs.max(axis=1), n_bins=15, strategy=theirs
    )
    curve = reliability_curve(probs, labels, strategy=ours)
    assert_allclose([curve.confidence, curve.accuracy], [confidence, accuracy])
    assert mce(probs, labels, strategy=ours) == pytest.approx(abs(accuracy - confidence).max())


def test_calibration_errors_in_closed_form():
    probs, labels = [[0.6, 0.4], [0.25, 0.75], [0.7, 0.3], [1.0, 0.0]], [0, 1, 0, 1]
    assert reliability_curve(probs, labels, bins=4).count.tolist() == [3, 1]
    assert ece(probs, labels, bins=4) == pytest.approx((0.95 + 1) / 4)
    assert mce(probs, labels, bins=4) == 1
    assert ece(probs, labels, bins=2, strategy="mass") == pytest.approx((0.7 + 0.75) / 4)


def test_equal_mass_bins_keep_ties_together():
    assert ece([[0.5, 0.5]] * 10, [0] * 5 + [1] * 5, strategy="mass") == 0


@given(st.integers(1, 40), st.integers(1, 30), st.sampled_from(["width", "mass"]))
def test_ece_lies_between_the_overall_gap_and_mce(size, bins, strategy):
    logits, labels = predictions(size, seed=bins)
    probs = softmax(logits, axis=1)
    overall = abs(probs.max(axis=1).mean() - (probs.argmax(axis=1) == labels).mean())
    error = ece(probs, labels, bins, strategy=strategy)
    assert overall - 1e-12 <= error <= mce(probs, labels, bins, strategy=strategy) + 1e-12


@pytest.mark.filterwarnings("error")
def test_certainty_has_defined_values():
    assert (nll([[1, 0]], [1]), brier([[1, 0]], [1])) == (np.inf, 2)
    assert [metric([[1.0]], [0]) for metric in (nll, brier, ece, mce)] == [0, 0, 0, 0]


@pytest.mark.parametrize("metric", [nll, brier, ece, fit_temperature])
@pytest.mark.parametrize(
    ("table", "labels", "message"),
    [
        (np.empty((0, 2)), [], "is empty"),
        ([0.5, 0.5], [0, 1], r"shape \(examples, classes\)"),
        ([[0.5, 0.5]], [0, 1], r"labels must have shape \(1,\)"),
        ([[0.5, np.nan]], [0], "NaN"),
        ([[0.5, np.inf]], [0], "inf"),
        ([[0.5, 0.5]], [-1], "from 0 to 1, not -1"),
        ([[0.5, 0.5]], [2], "from 0 to 1, not 2"),
        ([[0.5, 0.5]], [0.5], r"from 0 to 1, not 0\.5"),
    ],
)
def test_bad_input_is_named(metric, table, labels, message):
    with pytest.raises(ValueError, match=message):
        metric(table, labels)


@pytest.mark.parametrize("row", [[2, -1], [0.2, 0.3]])
def test_logits_are_not_taken_for_probabilities(row):
    with pytest.raises(ValueError, match="Apply softmax"):
        nll([row], [0])


@pytest.mark.parametrize("option", [{"bins": 0}, {"bins": 2.5}, {"strategy": "quantile"}])
def test_bad_binning_is_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        ece([[0.5, 0.5]], [0], **option)


@pytest.mark.filterwarnings("error")
def test_temperature_in_closed_form_with_a_masked_class():
    # The best fit gives the first class 3/4, so 5 / T = ln 3.
    assert fit_temperature([[5, 0, -np.inf]] * 4, [0, 0, 0, 1]) == pytest.approx(5 / np.log(3))


@pytest.mark.parametrize("scale", [0.01, 3, 200])
def test_temperature_undoes_a_known_scale(scale):
    logits, labels = predictions(5000)
    assert fit_temperature(scale * logits, labels) == pytest.approx(scale, rel=0.05)


def test_temperature_where_there_is_no_optimum():
    assert fit_temperature([[2, 0]], [0]) == 1e-4
    assert fit_temperature([[2, 0]], [1]) == 1e4
    assert fit_temperature([[2, 2]], [1]) == 1
    with pytest.raises(ValueError, match="label has logit -inf"):
        fit_temperature([[0, -np.inf]], [1])
