"""How well a confidence ranks good predictions above bad ones. Only its order matters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coordination.metrics._checks import numbers


class RiskCoverageCurve(NamedTuple):
    """How the loss grows as less confident examples are kept.

    Attributes:
        coverage: The share of examples whose confidence is at least `threshold`.
        risk: Their mean loss.
        threshold: Each distinct confidence, surest first.
    """

    coverage: NDArray[np.float64]
    risk: NDArray[np.float64]
    threshold: NDArray[np.float64]


def risk_coverage_curve(confidence: ArrayLike, loss: ArrayLike) -> RiskCoverageCurve:
    """The mean loss of the surest examples, for each share of them. Ties move together.

    Args:
        confidence: One number an example; higher is surer. Only the order matters.
        loss: Each example's loss, such as 1 for an error and 0 otherwise.

    Returns:
        A point for each distinct confidence. A first point at coverage 0, with an infinite
        threshold, repeats the risk of the next.
    """
    scores, losses = _paired(confidence, loss, "loss")
    negated, index, count = np.unique(-scores, return_inverse=True, return_counts=True)
    covered = count.cumsum()
    risk = np.bincount(index, losses).cumsum() / covered
    return RiskCoverageCurve(
        np.r_[0.0, covered / len(scores)], np.r_[risk[0], risk], np.r_[np.inf, -negated]
    )


def aurc(confidence: ArrayLike, loss: ArrayLike) -> float:
    """The area under the risk-coverage curve.

    >>> round(aurc([0.9, 0.8, 0.8, 0.6, 0.4], [0, 1, 0, 0, 1]), 6)
    0.19

    Args:
        confidence: One number an example; higher is surer. Only the order matters.
        loss: Each example's loss, such as 1 for an error and 0 otherwise.

    Returns:
        The trapezoid area. Lower is better.
    """
    curve = risk_coverage_curve(confidence, loss)
    return float(np.trapezoid(curve.risk, curve.coverage))


def augrc(confidence: ArrayLike, loss: ArrayLike) -> float:
    """The area under the generalised risk, which is risk times coverage.

    Args:
        confidence: One number an example; higher is surer. Only the order matters.
        loss: Each example's loss, such as 1 for an error and 0 otherwise.

    Returns:
        The trapezoid area. Lower is better.
    """
    curve = risk_coverage_curve(confidence, loss)
    return float(np.trapezoid(curve.risk * curve.coverage, curve.coverage))


def auroc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The area under the ROC curve.

    Args:
        confidence: One number an example; higher is surer. Only the order matters.
        correct: Whether each example is right. Both outcomes must occur.

    Returns:
        The chance that a correct example is surer than a wrong one, a tie counting half.
    """
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*_outcomes_and_ranks(confidence, correct)))


def aupr(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The area under precision against recall, correct examples being the positives.

    To make errors the positives, pass `-confidence` and `~correct`.

    Args:
        confidence: One number an example; higher is surer. Only the order matters.
        correct: Whether each example is right. Both outcomes must occur.

    Returns:
        The trapezoid area, not the stepwise average precision. Precision is held flat down to
        recall 0, so a constant confidence scores the share of correct examples.
    """
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = precision_recall_curve(*_outcomes_and_ranks(confidence, correct))
    precision[-1] = precision[-2]
    return float(np.trapezoid(precision[::-1], recall[::-1]))


def fpr_at_95_tpr(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The false positive rate at a true positive rate of 95%.

    Args:
        confidence: One number an example; higher is surer. Only the order matters.
        correct: Whether each example is right. Both outcomes must occur.

    Returns:
        The share of wrong examples kept by the highest threshold that keeps 95% of correct ones.
    """
    from sklearn.metrics import roc_curve

    fpr, tpr, _ = roc_curve(*_outcomes_and_ranks(confidence, correct), drop_intermediate=False)
    return float(fpr[np.searchsorted(tpr, 0.95)])


def _paired(
    confidence: ArrayLike, other: ArrayLike, name: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    scores, values = numbers(confidence, "confidence", allow_infinite=True), numbers(other, name)
    if scores.ndim != 1 or scores.shape != values.shape:
        raise ValueError(
            f"confidence and {name} must both have shape (examples,), "
            f"not {scores.shape} and {values.shape}."
        )
    return scores, values


def _outcomes_and_ranks(
    confidence: ArrayLike, correct: ArrayLike
) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    scores, outcomes = _paired(confidence, correct, "correct")
    if not np.isin(outcomes, (0, 1)).all():
        raise ValueError("correct must hold booleans, or 0 and 1. For a graded loss use aurc.")
    if outcomes.min() == outcomes.max():
        raise ValueError(
            f"Every example is {'correct' if outcomes[0] else 'wrong'}, so there is only one class "
            "and nothing to tell apart. Include both outcomes, or use aurc."
        )
    # Ranks, because scikit-learn refuses infinite scores.
    return outcomes == 1, np.unique(scores, return_inverse=True)[1]
