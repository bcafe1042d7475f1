import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

from coordination.scores import (
    action_variance,
    expected_entropy,
    mutual_information,
    predictive_entropy,
)

ENTROPIES = [predictive_entropy, expected_entropy, mutual_information]
SCORES = [*ENTROPIES, action_variance]


def test_entropies_agree_with_scipy():
    z = 3 * np.random.default_rng(0).normal(size=(2, 3, 5, 4))
    p = softmax(z, axis=-1)
    mean = p.mean(axis=-2, keepdims=True)
    assert_allclose(predictive_entropy(z), -stats.entropy(mean, axis=-1)[..., 0])
    assert_allclose(expected_entropy(z), -stats.entropy(p, axis=-1).mean(axis=-1))
    assert_allclose(mutual_information(z), -stats.entropy(p, mean, axis=-1).mean(axis=-1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("low", [-np.inf, -1e8])
def test_sure_samples_that_disagree_are_all_mutual_information(low):
    z = [[0, low, low], [low, 0, low]]
    assert_allclose([score(z) for score in ENTROPIES], [-np.log(2), 0, -np.log(2)])


def test_action_variance_is_the_population_variance_summed_over_dims():
    assert_array_equal(action_variance([[[0, 1], [2, 5]], [[1, 1], [1, 2]]]), [-5, -0.25])


@pytest.mark.parametrize("score", [mutual_information, action_variance])
@pytest.mark.parametrize("samples", [1, 7])
def test_identical_samples_disagree_by_exactly_nothing(score, samples):
    same = np.random.default_rng(0).normal(size=(50, 1, 4)).repeat(samples, axis=1)
    assert_array_equal(score(same), 0)


@given(arrays(float, (3, 4), elements=st.floats(-50, 50)))
def test_mutual_information_is_bounded_and_ignores_each_samples_offset(z):
    assert -np.log(3) - 1e-12 <= mutual_information(z) <= 0
    shifted = z + np.array([[100], [0], [-7]])
    assert mutual_information(shifted) == pytest.approx(mutual_information(z), abs=1e-10)


@pytest.mark.parametrize("score", SCORES)
def test_the_batch_does_not_change_a_single_bit(score):
    z = np.random.default_rng(0).normal(size=(20, 11, 9)).astype(np.float32)
    assert_array_equal([score(row) for row in z], score(z))
    assert score(z).dtype == np.float64
    assert score(z[:0]).shape == (0,)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("shape", [(3,), (0, 3), (3, 0)])
def test_a_missing_axis_is_named(score, shape):
    with pytest.raises(ValueError, match=r"shape \(\.\.\., samples, "):
        score(np.zeros(shape))


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("sample", [[0, np.nan], [0, np.inf], [-np.inf, -np.inf]])
def test_one_broken_sample_is_an_error(score, sample):
    with pytest.raises(ValueError, match=r"NaN|inf|legal"):
        score([[0, 1], sample])
