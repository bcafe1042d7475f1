import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats

from coordination import scores

DESIGN = {
    "max_logit": 2,
    "max_prob": 0.6439143,
    "margin": 0.4070314,
    "entropy": -0.9475370,
    "energy": 2.4401897,
}
LOGITS = arrays(np.float64, (2, 3, 5), elements=st.floats(-50, 50))


@pytest.mark.parametrize("name", DESIGN)
def test_literal_values_and_masked_actions(name):
    score = getattr(scores, name)
    assert score([2, 1, 0, -1]) == pytest.approx(DESIGN[name], abs=1e-7)
    assert score([2, -np.inf, 1, 0, -1]) == pytest.approx(DESIGN[name], abs=1e-7)


@given(LOGITS)
def test_agree_with_scipy(z):
    p = special.softmax(z, axis=-1)
    ranked = np.sort(p, axis=-1)
    np.testing.assert_allclose(scores.max_prob(z), ranked[..., -1])
    np.testing.assert_allclose(scores.margin(z), ranked[..., -1] - ranked[..., -2], atol=1e-12)
    np.testing.assert_allclose(scores.entropy(z), -stats.entropy(p, axis=-1), atol=1e-12)
    np.testing.assert_allclose(scores.energy(z), special.logsumexp(z, axis=-1), atol=1e-12)


@pytest.mark.parametrize("name", DESIGN)
@pytest.mark.parametrize(
    ("z", "cause"),
    [([0, np.nan], "NaN"), ([0, np.inf], r"\+inf"), ([-np.inf] * 2, "no legal"), ([], "shape")],
)
def test_broken_logits_are_refused(name, z, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(scores, name)(z)


def test_float32_logits_do_not_saturate():
    sure, surer = scores.max_prob(np.array([[18, 0], [25, 0]], dtype=np.float32))
    assert sure < surer < 1


def test_a_single_action_is_certain():
    assert (scores.margin([3.0]), scores.entropy([3.0])) == (1, 0)
