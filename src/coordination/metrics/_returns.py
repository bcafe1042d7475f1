"""Summaries of returns, and their sampling error."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coordination.metrics._checks import numbers, require_count

_DRAWS_PER_CHUNK = 2**20


def cost_auc(returns: ArrayLike, alphas: ArrayLike) -> NDArray[np.float64]:
    """The area under return against the price of help.

    Args:
        returns: After cost, with the prices on the last axis.
        alphas: The prices, in rising order.

    Returns:
        The trapezoid areas, in the shape of `returns` without its last axis.
    """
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
    """A mean that outliers do not move.

    Args:
        values: Numbers, in any shape.

    Returns:
        The mean of all but the lowest and the highest `n // 4`.
    """
    from scipy.stats import trim_mean

    return float(trim_mean(numbers(values, "values").ravel(), 0.25))


def _matrix(values: ArrayLike) -> NDArray[np.float64]:
    matrix = numbers(values, "values")
    if matrix.ndim != 2:
        raise ValueError(
            f"values must have shape (novices, levels), not {matrix.shape}. "
            "For a single novice pass [values]."
        )
    return matrix


def _check_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}.")


def _variance_parts(matrix: NDArray[np.float64]) -> list[tuple[float, int]]:
    """The levels' and the novices' shares of the mean's variance, with degrees of freedom."""
    novices, levels = matrix.shape
    matrix = matrix - matrix[0, 0]  # A constant matrix then has exactly no variance.
    by_novice, by_level = matrix.mean(axis=1), matrix.mean(axis=0)
    parts, noise = [], 0.0
    if levels > 1:
        parts.append((by_level.var(ddof=1) / levels, levels - 1))
    if levels > 1 and novices > 1:
        residuals = matrix - by_novice[:, None] - by_level
        noise = residuals.var() / ((novices - 1) * (levels - 1))
    if novices > 1:
        # Both spreads hold the episodes' own noise, which must count once.
        parts.append((max(by_novice.var(ddof=1) / novices - noise, 0.0), novices - 1))
    return parts


def mean_interval(
    values: ArrayLike, *more: ArrayLike, confidence: float = 0.95
) -> tuple[float, float]:
    """A t interval `(low, high)` for the mean of a `(novices, levels)` matrix.

    Novices and levels are crossed random effects, and the degrees of freedom are Satterthwaite's.
    With one novice, the interval holds for that novice alone.

    Args:
        values: To compare two methods on the same novices and levels, pass their difference.
        more: The matrices of further, independent tasks. The mean is then that of the tasks' means.
        confidence: The share of such intervals that should hold the true mean.

    Returns:
        The interval's lower and upper end.
    """
    from scipy.special import stdtrit

    _check_confidence(confidence)
    matrices = [_matrix(each) for each in (values, *more)]
    mean = float(np.mean([matrix.mean() for matrix in matrices]))
    parts = [part for matrix in matrices for part in _variance_parts(matrix)]
    variance = sum(share for share, _ in parts)
    if variance == 0:
        return mean, mean
    freedom = 1 / sum((share / variance) ** 2 / degrees for share, degrees in parts)
    margin = float(stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variance) / len(matrices))
    return mean - margin, mean + margin


def help_to_recover(help_rates: ArrayLike, recovered: ArrayLike, share: float) -> float:
    """The help rate at which a method first recovers a `share` of the gap from novice to expert.

    Its points are joined by straight lines, from the novice alone at (0, 0) to the expert alone
    at (1, 1).

    Args:
        help_rates: One for each of the method's rules.
        recovered: Each rule's `(return - novice's) / (expert's - novice's)`, before costs.
        share: Above 0, and at most 1.

    Returns:
        A help rate from 0 to 1.
    """
    rates, gains = numbers(help_rates, "help_rates"), numbers(recovered, "recovered")
    if rates.ndim != 1 or rates.shape != gains.shape or ((rates < 0) | (rates > 1)).any():
        raise ValueError("Give one help rate, from 0 to 1, for each entry of recovered.")
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, such as 0.8, not {share!r}.")
    points = [(0.0, 0.0), *sorted([*zip(rates, gains, strict=True), (1.0, 1.0)])]
    reached = next(index for index, (_, gain) in enumerate(points) if gain >= share)
    (low_rate, low_gain), (rate, gain) = points[reached - 1], points[reached]
    return float(low_rate + (rate - low_rate) * (share - low_gain) / (gain - low_gain))


def bootstrap_means(
    values: ArrayLike, *, resamples: int = 2000, seed: int | np.random.Generator = 0
) -> NDArray[np.float64]:
    """Bootstrap replicates, shape `(resamples,)`, of the mean of a `(novices, levels)` matrix.

    Every novice plays the same levels, so a replicate draws novices and levels with replacement
    and takes all their pairings. The draws depend only on the shape, `resamples` and `seed`: the
    replicates of two methods are paired when these agree.

    Args:
        values: A row for each novice and a column for each level.
        resamples: The number of replicates.
        seed: Of the draws, or a generator for them.

    Returns:
        The mean of each replicate.
    """
    matrix = _matrix(values)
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
    With few novices it is too wide if they are alike and too narrow if they differ: prefer
    `mean_interval`.

    Args:
        values: A row for each novice and a column for each level.
        confidence: The share of the replicates that it holds.
        resamples: The number of replicates.
        seed: Of the draws, or a generator for them.

    Returns:
        The interval's lower and upper end.
    """
    _check_confidence(confidence)
    means = bootstrap_means(values, resamples=resamples, seed=seed)
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)
