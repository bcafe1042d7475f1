import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from coordination.metrics import bootstrap_interval, bootstrap_means, cost_auc, interquartile_mean


def test_cost_auc_is_a_trapezoid_over_the_last_axis():
    assert_allclose(cost_auc([[1, 1, 1], [1, 0.5, 0]], [0, 0.2, 1]), [1, 0.35])
    assert cost_auc([1, 0], [0, 1]) == 0.5


def test_interquartile_mean_drops_a_quarter_from_each_end():
    assert interquartile_mean([[900, 1, 2, -50], [3, 10, 0, 40]]) == 4
    assert interquartile_mean([0, 0, 9]) == 3


def test_replicates_have_the_moments_of_a_crossed_bootstrap():
    generator = np.random.default_rng(0)
    values = sum(generator.normal(size=shape) for shape in [(5, 1), (1, 8), (5, 8)])
    novice, level = values.mean(axis=1, keepdims=True), values.mean(axis=0)
    variance = novice.var() / 5 + level.var() / 8 + (values - novice - level).var() / 40
    means = bootstrap_means(values, resamples=100_000)
    assert means.mean() == pytest.approx(values.mean(), abs=0.01)
    assert means.var() == pytest.approx(variance, rel=0.02)


@pytest.mark.parametrize("shape", [(1, -1), (-1, 1)])
def test_one_axis_alone_agrees_with_scipy(shape):
    generator = np.random.default_rng(0)
    values = generator.exponential(size=40)
    expected = stats.bootstrap(
        (values,), np.mean, confidence_level=0.8, method="percentile", random_state=generator
    ).confidence_interval
    interval = bootstrap_interval(values.reshape(shape), confidence=0.8, resamples=10_000)
    assert_allclose(interval, expected, atol=0.02)


def test_the_seed_alone_fixes_the_draws_so_methods_are_paired():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 20))
    paired = bootstrap_means(a, seed=4) - bootstrap_means(b, seed=np.random.default_rng(4))
    assert_allclose(bootstrap_means(a - b, seed=4), paired, atol=1e-12)
    assert not np.allclose(bootstrap_means(a - b, seed=5), paired)


def test_a_constant_has_an_interval_of_no_width():
    assert_array_equal(bootstrap_interval(np.full((3, 7), 0.1)), [0.1, 0.1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cost_auc([1], [0]), "two or more"),
        (lambda: cost_auc([1, 1], [1, 0]), "rising order"),
        (lambda: cost_auc([1, 1, 1], [0, 1]), r"shape \(\.\.\., 2\)"),
        (lambda: cost_auc([1, np.nan], [0, 1]), "NaN in returns"),
        (lambda: interquartile_mean([]), "empty"),
        (lambda: interquartile_mean([1, 2, 3, np.nan]), "NaN in values"),
        (lambda: bootstrap_interval([1, 2]), r"shape \(novices, levels\)"),
        (lambda: bootstrap_interval([[1, np.inf]]), "infinity in values"),
        (lambda: bootstrap_interval([[1]], confidence=95), "between 0 and 1"),
        (lambda: bootstrap_interval([[1]], resamples=0), "resamples must be"),
        (lambda: bootstrap_interval([[1]], seed=None), "cannot be repeated"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
