"""How well probabilities `(examples, classes)` match class indices `(examples,)`."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coordination.metrics._checks import class_labels, numbers, require_count

Strategy = Literal["width", "mass"]

_SUM_TOLERANCE = 1e-3  # Admits a half-precision softmax.


class ReliabilityCurve(NamedTuple):
    """One entry for each bin that holds an example, in order of rising confidence.

    Attributes:
        confidence: The mean probability of the likeliest class.
        accuracy: The share of examples whose likeliest class is the true one.
        count: The number of examples.
    """

    confidence: NDArray[np.float64]
    accuracy: NDArray[np.float64]
    count: NDArray[np.intp]  # type: ignore[assignment]


def nll(probs: ArrayLike, labels: ArrayLike) -> float:
    """The negative log-likelihood of the true classes.

    Args:
        probs: `(examples, classes)`, with rows that sum to 1.
        labels: Each example's true class, as a column index.

    Returns:
        Its mean in nats. It is infinite if a label has probability 0.
    """
    table, targets = _checked(probs, labels)
    with np.errstate(divide="ignore"):
        return float(0.0 - np.log(table[np.arange(len(table)), targets]).mean())


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """The squared error against the one-hot label, summed over classes.

    Args:
        probs: `(examples, classes)`, with rows that sum to 1.
        labels: Each example's true class, as a column index.

    Returns:
        Its mean, from 0 to 2.
    """
    table, targets = _checked(probs, labels)
    one_hot = targets[:, None] == np.arange(table.shape[1])
    return float(np.square(table - one_hot).sum(axis=1).mean())


def reliability_curve(
    probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: Strategy = "width"
) -> ReliabilityCurve:
    """Compare the likeliest class's probability with how often that class is right.

    Bins are `(low, high]`, and equal confidences always share one.

    Args:
        probs: `(examples, classes)`, with rows that sum to 1.
        labels: Each example's true class, as a column index.
        bins: The number of bins.
        strategy: "width" for bins of equal width, or "mass" for bins cut at quantiles.

    Returns:
        The confidence, accuracy and count in each bin that is not empty.
    """
    table, targets = _checked(probs, labels)
    require_count(bins, "bins")
    if strategy not in ("width", "mass"):
        raise ValueError(f"strategy must be 'width' or 'mass', not {strategy!r}.")
    confidence = table.max(axis=1)
    correct = table.argmax(axis=1) == targets
    edges = np.arange(1, bins) / bins
    if strategy == "mass":
        edges = np.quantile(confidence, edges)
    _, index, count = np.unique(
        np.searchsorted(edges, confidence), return_inverse=True, return_counts=True
    )
    return ReliabilityCurve(
        np.bincount(index, confidence) / count, np.bincount(index, correct) / count, count
    )


def ece(
    probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: Strategy = "width"
) -> float:
    """The expected calibration error.

    Args:
        probs: `(examples, classes)`, with rows that sum to 1.
        labels: Each example's true class, as a column index.
        bins: The number of bins.
        strategy: "width" for bins of equal width, or "mass" for bins cut at quantiles.

    Returns:
        The mean gap between confidence and accuracy in `reliability_curve`, weighted by count.
    """
    curve = reliability_curve(probs, labels, bins, strategy=strategy)
    return float(np.average(np.abs(curve.accuracy - curve.confidence), weights=curve.count))


def mce(
    probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: Strategy = "width"
) -> float:
    """The maximum calibration error.

    Args:
        probs: `(examples, classes)`, with rows that sum to 1.
        labels: Each example's true class, as a column index.
        bins: The number of bins.
        strategy: "width" for bins of equal width, or "mass" for bins cut at quantiles.

    Returns:
        The largest gap between confidence and accuracy in `reliability_curve`.
    """
    curve = reliability_curve(probs, labels, bins, strategy=strategy)
    return float(np.abs(curve.accuracy - curve.confidence).max())


def _checked(probs: ArrayLike, labels: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    table = numbers(probs, "probs")
    targets = class_labels(labels, table, "probs")
    if (table < 0).any() or (np.abs(table.sum(axis=1) - 1) > _SUM_TOLERANCE).any():
        raise ValueError(
            "Each row of probs must be non-negative and sum to 1. Apply softmax to logits first."
        )
    return table, targets
