"""What all figures share, and those of results. None uses pyplot, so no global state changes."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coordination._display import Row
from coordination._files import PathLike, atomic_write


class _NotebookFigure(Figure):
    """A notebook draws a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def new_figure(width: float, height: float) -> Figure:
    return _NotebookFigure(figsize=(width, height), layout="constrained")


def plain(text: str) -> str:
    """Keeps matplotlib from reading a user's name as mathematics."""
    return text.replace("$", r"\$")


def colour(index: int) -> tuple[float, ...]:
    """Twenty colours, the ten strong ones first."""
    return colormaps["tab20"]((2 * index + index // 10) % 20)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)


def save_figure(figure: Figure, path: PathLike) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=Path(path).suffix[1:] or "png", dpi=110)
    with atomic_write(path) as file:
        file.write(buffer.getvalue())


def evaluation_figure(returns: np.ndarray, env_returns: np.ndarray, requests: np.ndarray) -> Figure:
    """The spread of returns, and each episode's return against its requests."""
    figure = new_figure(9, 3.4)
    left, right = figure.subplots(1, 2)
    left.hist([env_returns, returns], bins=20, label=["before cost", "after cost"])
    left.set(xlabel="return", ylabel="episodes")
    left.legend(frameon=False)
    right.plot(requests, env_returns, "o", alpha=0.4, markeredgewidth=0)
    right.set(xlabel="requests in the episode", ylabel="return before cost")
    tidy(left)
    tidy(right)
    return figure


def teaching_figure(curve: Sequence[Any], rounds: Sequence[Any], test: Any) -> Figure:
    """Measurements against the calls before them. A dot's area shows its number of episodes."""
    figure = new_figure(10, 3.6)
    left, right = figure.subplots(1, 2, sharex=True)
    for axes, name, label in (
        (left, "mean_return", "return after cost"),
        (right, "help_rate", "help rate (share of steps)"),
    ):
        calls, values = [[getattr(each, key) for each in curve] for key in ("expert_calls", name)]
        if axes is left:
            axes.plot(calls, values, "o-", color=colour(0), label="alone")
        points = [(r.expert_calls, getattr(r, name), 6 * r.episodes) for r in rounds]
        axes.scatter(*np.reshape(points, (-1, 3)).T, color=colour(1), alpha=0.7, label="with help")
        if test is not None:
            axes.plot(test.expert_calls, getattr(test, name), "k*", ms=13, label="as chosen")
        axes.set(xlabel="expert calls paid for", ylabel=label)
        tidy(axes)
    figure.legend(*left.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def calibration_figure(candidates: Sequence[Row], chosen: Row) -> Figure:
    """Each candidate's returns against its help rate, coloured by score."""
    figure = new_figure(10, 3.6)
    left, right = figure.subplots(1, 2)
    kind = "estimated" if chosen["estimated"] else "validation"
    scores = list(dict.fromkeys(row["score"] for row in candidates))
    for axes, column, when in (
        (left, "mean_env_return", "before"),
        (right, "mean_return", "after"),
    ):
        marks = []
        for index, score in enumerate(scores):
            points = [
                (row["help_rate"], row[column]) for row in candidates if row["score"] == score
            ]
            marks += axes.plot(*np.transpose(points), "o", color=colour(index), markersize=4)
        marks += axes.plot(
            chosen["help_rate"], chosen[column], "ko", markersize=11, fillstyle="none"
        )
        axes.set(xlabel="help rate (share of steps)", ylabel=f"{kind} return {when} cost")
        tidy(axes)
    figure.legend(marks, [*map(plain, scores), "chosen"], loc="outside right upper", frameon=False)
    return figure
