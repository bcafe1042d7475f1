import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import mannwhitneyu

from coordination.metrics import augrc, aupr, aurc, auroc, fpr_at_95_tpr, risk_coverage_curve

CONFIDENCE = [0.9, 0.8, 0.8, 0.6, 0.4]
LOSS = np.array([0, 1, 0, 0, 1])
BINARY = [auroc, aupr, fpr_at_95_tpr]

examples = st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=20).map(
    lambda pairs: np.array([*pairs, (2, 0), (3, 1)]).T
)


def test_a_worked_example_with_a_tie():
    curve = risk_coverage_curve(CONFIDENCE, LOSS)
    assert_allclose(curve.coverage, [0, 0.2, 0.6, 0.8, 1])
    assert_allclose(curve.risk, [0, 0, 1 / 3, 1 / 4, 2 / 5])
    assert_allclose(curve.threshold, [np.inf, 0.9, 0.8, 0.6, 0.4])
    assert aurc(CONFIDENCE, LOSS) == pytest.approx(0.19)
    assert augrc(CONFIDENCE, LOSS) == pytest.approx(0.14)
    assert auroc(CONFIDENCE, 1 - LOSS) == pytest.approx(0.75)
    assert aupr(CONFIDENCE, 1 - LOSS) == pytest.approx((1 + 5 / 6 + 17 / 24) / 3)
    assert fpr_at_95_tpr(CONFIDENCE, 1 - LOSS) == 0.5


def test_a_constant_confidence_scores_chance():
    assert aurc([1, 1], [0.2, 0.6]) == pytest.approx(0.4)
    assert [metric([1] * 4, [1, 0, 0, 0]) for metric in BINARY] == [0.5, 0.25, 1]


def test_fpr_is_read_where_exactly_95_percent_are_kept():
    confidence = np.tile(np.arange(20), 2)
    assert fpr_at_95_tpr(confidence, np.arange(40) < 20) == 0.95
    assert fpr_at_95_tpr([*range(20), 0.5, 1.5], np.arange(22) < 20) == 0.5


@given(examples)
def test_auroc_is_the_mann_whitney_statistic_and_fixes_augrc(columns):
    confidence, correct = columns
    right, wrong = confidence[correct == 1], confidence[correct == 0]
    area = mannwhitneyu(right, wrong, method="asymptotic").statistic / (len(right) * len(wrong))
    assert auroc(confidence, correct) == pytest.approx(area)
    error = 1 - correct.mean()
    expected = (1 - area) * error * (1 - error) + error**2 / 2
    assert augrc(confidence, 1 - correct) == pytest.approx(expected)


@given(examples)
def test_only_the_ranking_of_confidences_matters(columns):
    confidence, outcome = columns
    stretched = np.array([-np.inf, -3, 0, 1e-9, 7, np.inf])[confidence]
    for metric in (aurc, augrc, *BINARY):
        assert metric(stretched[::-1], outcome[::-1]) == pytest.approx(metric(confidence, outcome))


def test_risk_is_defined_for_one_class():
    assert (aurc([1, 2], [0, 0]), aurc([1], [1]), augrc([1], [1])) == (0, 1, 0.5)


@pytest.mark.parametrize("metric", BINARY)
@pytest.mark.parametrize(
    ("correct", "message"),
    [([1, 1], "is correct.*one class"), ([0, 0], "is wrong.*one class"), ([0.5, 1], "booleans")],
)
def test_detection_needs_two_outcomes(metric, correct, message):
    with pytest.raises(ValueError, match=message):
        metric([1, 2], correct)


@pytest.mark.parametrize("metric", [aurc, auroc])
@pytest.mark.parametrize(
    ("confidence", "outcome", "message"),
    [
        ([], [], "confidence is empty"),
        ([1, 2, 3], [0, 1], r"not \(3,\) and \(2,\)"),
        ([[1, 2]], [[0, 1]], r"shape \(examples,\)"),
        ([1, np.nan], [0, 1], "NaN in confidence"),
        ([1, 2], [0, np.nan], "NaN in (loss|correct)"),
    ],
)
def test_bad_input_is_named(metric, confidence, outcome, message):
    with pytest.raises(ValueError, match=message):
        metric(confidence, outcome)
