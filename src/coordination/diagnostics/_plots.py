"""The figure of a diagnosis."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coordination import metrics
from coordination._figures import colour, new_figure, plain

_HISTOGRAMS_A_ROW = 4


def _reliability(axes: Axes, probs: np.ndarray | None, labels: np.ndarray | None) -> None:
    if probs is None or labels is None:
        axes.text(0.5, 0.5, "A reliability diagram needs Discrete actions.", ha="center")
        axes.set_axis_off()
        return
    confidence, accuracy, _ = metrics.reliability_curve(probs, labels)
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.plot(confidence, accuracy, marker="o")
    axes.set(
        title=f"Reliability on the test env (ECE {metrics.ece(probs, labels):.3f})",
        xlabel="probability of the likeliest action",
        ylabel="agreement with the expert",
    )


def diagnosis_figure(
    train_scores: Mapping[str, np.ndarray],
    test_scores: Mapping[str, np.ndarray],
    disagrees: np.ndarray,
    probs: np.ndarray | None,
    labels: np.ndarray | None,
) -> Figure:
    rows = math.ceil(len(test_scores) / _HISTOGRAMS_A_ROW)
    figure = new_figure(11, 4 + 1.8 * rows)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[4, 1.8 * rows])[:, 0]
    left, right = top.subplots(1, 2)
    _reliability(left, probs, labels)
    grid = bottom.add_gridspec(rows, _HISTOGRAMS_A_ROW)
    for index, (name, values) in enumerate(test_scores.items()):
        coverage, risk, _ = metrics.risk_coverage_curve(values, disagrees)
        right.plot(coverage, risk, label=plain(name), color=colour(index))
        axes = bottom.add_subplot(grid[index])
        both = np.concatenate([train_scores[name], values])
        margin = 0.5 if np.ptp(both) < 1e-9 else 0.0
        edges = np.linspace(both.min() - margin, both.max() + margin, 31)
        for label, sample in (("train", train_scores[name]), ("test", values)):
            shares = np.full(len(sample), 1 / len(sample))
            axes.hist(sample, edges, weights=shares, alpha=0.6, label=label)
        axes.set_title(plain(name), fontsize=10)
        if index == 0:
            axes.legend(fontsize=9)
    right.set(title="Risk and coverage", xlabel="share of test states kept", ylabel="disagreement")
    right.legend(fontsize=9, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, frameon=False)
    return figure
