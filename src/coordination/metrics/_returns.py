"""Summaries of returns, and their sampling error."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coordination.metrics._checks import numbers, require_count

_DRAWS_PER_CHUNK = 2**20


def cost_auc(returns: ArrayLike, alphas: ArrayLike) -> NDArray[np.float64]:
    """Trapezoid area under returns `(..., alphas)` over rising `alphas`, giving shape `(...)`."""
    heights, positions = numbers(returns, "returns"), numbers(alphas, "alphas")
    if positions.ndim != 1 or len(positions) < 2 or (np.diff(positions) <= 0).any():
        raise ValueError(
            f"alphas must be two or more values in rising order, not {positions.tolist()}."
        )
    if heights.shape[-1:] != positions.shape:
        raise ValueError(
            f"returns must have shape (..., {len(positions)}), with one value for each alpha "
            f"on the last axis, not {heights.shape}."
        )
    return np.asarray(np.trapezoid(heights, positions))[()]


def interquartile_mean(values: ArrayLike) -> float:
    """The mean of all values but the lowest and highest quarter, each rounded down in number."""
    from scipy.stats import trim_mean

    return float(trim_mean(numbers(values, "values").ravel(), 0.25))


def bootstrap_means(
    values: ArrayLike, *, resamples: int = 2000, seed: int | np.random.Generator = 0
) -> NDArray[np.float64]:
    """Bootstrap replicates, shape `(resamples,)`, of the mean of a `(novices, levels)` matrix.

    Every novice plays the same levels, so a replicate draws novices and levels with replacement
    and takes all their pairings. The draws depend only on the shape, `resamples` and `seed`: the
    replicates of two methods are paired when these agree.
    """
    matrix = numbers(values, "values")
    if matrix.ndim != 2:
        raise ValueError(
            f"values must have shape (novices, levels), not {matrix.shape}. "
            "For a single novice pass [values]."
        )
    require_count(resamples, "resamples")
    if seed is None:
        raise ValueError("seed=None cannot be repeated. Give an integer or a numpy Generator.")
    generator = np.random.default_rng(seed)
    novices, levels = matrix.shape
    # The shift keeps the replicates of a constant matrix exactly at that constant.
    origin = matrix[0, 0]
    shifted = matrix - origin
    totals = np.empty(resamples)
    step = max(_DRAWS_PER_CHUNK // (novices + levels), 1)
    for start in range(0, resamples, step):
        size = min(step, resamples - start)
        novice_counts = generator.multinomial(novices, np.full(novices, 1 / novices), size)
        level_counts = generator.multinomial(levels, np.full(levels, 1 / levels), size)
        # einsum avoids BLAS, whose rounding can change with the number of threads.
        totals[start : start + size] = np.einsum(
            "rn,nl,rl->r", novice_counts, shifted, level_counts
        )
    return origin + totals / matrix.size


def bootstrap_interval(
    values: ArrayLike,
    *,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int | np.random.Generator = 0,
) -> tuple[float, float]:
    """The percentile interval `(low, high)` of `bootstrap_means`.

    To compare two methods on the same novices and levels, pass the difference of their matrices.
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}.")
    means = bootstrap_means(values, resamples=resamples, seed=seed)
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)
