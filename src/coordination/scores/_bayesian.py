"""Confidence from several sampled predictions, such as an ensemble's. Higher is surer.

The entropies add up: `predictive_entropy = expected_entropy + mutual_information`.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coordination.scores._logit import entropy, log_softmax


def predictive_entropy(z: ArrayLike) -> NDArray[np.float64]:
    """Minus the entropy of the mean distribution: all of the uncertainty.

    Args:
        z: Logits `(..., samples, actions)`.

    Returns:
        One confidence a row, in nats, of shape `(...)`.
    """
    log_probs = log_softmax(_sampled(z, "logits", "actions"))
    # `entropy` normalises, so the sum over samples serves as their mean.
    return entropy(np.logaddexp.reduce(log_probs, axis=-2))


def expected_entropy(z: ArrayLike) -> NDArray[np.float64]:
    """Minus the mean entropy of the samples: the uncertainty that they share.

    Args:
        z: Logits `(..., samples, actions)`.

    Returns:
        One confidence a row, in nats, of shape `(...)`.
    """
    return entropy(_sampled(z, "logits", "actions")).mean(axis=-1)


def mutual_information(z: ArrayLike) -> NDArray[np.float64]:
    """Minus the information between action and sample: how much the samples disagree.

    Args:
        z: Logits `(..., samples, actions)`.

    Returns:
        One confidence a row, in nats, of shape `(...)`.
    """
    logits = _sampled(z, "logits", "actions")
    gap = np.minimum(predictive_entropy(logits) - expected_entropy(logits), 0.0)
    # Identical samples give exactly 0, so that a threshold is never fitted to rounding noise.
    identical = (logits == logits[..., :1, :]).all(axis=(-2, -1))
    return np.where(identical, 0.0, gap)[()]


def action_variance(a: ArrayLike) -> NDArray[np.float64]:
    """Minus the population variance of sampled actions, summed over their dimensions.

    Args:
        a: Continuous actions `(..., samples, dims)`.

    Returns:
        One confidence a row, of shape `(...)`.
    """
    actions = _sampled(a, "actions", "dims")
    if not np.isfinite(actions).all():
        raise ValueError("The sampled actions hold NaN or infinite values. Check the policy.")
    # The shift makes the variance of identical samples exactly 0.
    return 0.0 - (actions - actions[..., :1, :]).var(axis=-2).sum(axis=-1)


def _sampled(values: ArrayLike, name: str, last_axis: str) -> NDArray[np.float64]:
    array = np.asarray(values, dtype=np.float64, order="C")
    if array.ndim < 2 or 0 in array.shape[-2:]:
        raise ValueError(
            f"Sampled {name} must have shape (..., samples, {last_axis}) with at least one of "
            f"each, not {array.shape}. Stack the predictions along the second-last axis."
        )
    return array
