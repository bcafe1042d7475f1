"""CSV files."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from coordination._files import atomic_write
from coordination.benchmark._results import Results
from coordination.benchmark._statistics import Row

_EPISODE_COLUMNS = (
    *("task", "method", "validation", "seed", "alpha", "level_seed"),
    *("return", "env_return", "requests", "switches", "length", "success"),
)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe leads it."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return int(value) if isinstance(value, bool) else value


def _write(path: Path, columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8", errors="replace", newline="")
        csv.writer(text).writerows(itertools.chain([columns], rows))
        text.detach()


def write_table(path: Path, rows: list[Row]) -> None:
    """A table without rows has no file."""
    if rows:
        _write(path, list(rows[0]), (map(_cell, row.values()) for row in rows))


def _episodes(results: Results) -> Iterator[tuple[Any, ...]]:
    config = results.config
    first = config["first_seeds"]["test"]
    places = [config["seeds"], config["alphas"], range(first, first + config["episodes"])]
    for task, validation in itertools.product(results.tasks, config["validation"]):
        for method, played in task.listed(validation).items():
            names = _cell(task.name), _cell(method), validation
            arrays = [played.returns, played.env_returns, played.requests, played.switches]
            arrays += [played.lengths, played.successes.astype(int)]
            figures = zip(*(array.ravel().tolist() for array in arrays), strict=True)
            for place, episode in zip(itertools.product(*places), figures, strict=True):
                yield names + place + episode


def write_episodes(path: Path, results: Results) -> None:
    _write(path, _EPISODE_COLUMNS, _episodes(results))
