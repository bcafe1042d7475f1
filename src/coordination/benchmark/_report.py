"""`build_report`: from a run folder's units to its tables, figures and page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coordination._files import PathLike
from coordination.benchmark._page import novice_rows, write_page
from coordination.benchmark._results import load_results
from coordination.benchmark._statistics import Statistics
from coordination.benchmark._store import RunFolder
from coordination.benchmark._tables import write_episodes, write_table


@dataclass(frozen=True, kw_only=True, repr=False)
class BenchmarkResult:
    """The tables of a run, as the rows of the CSV files that have the same names.

    Attributes:
        report: The path of `report.html`.
        failures: By task, why it lacks results. Empty if the run is complete.
        units_made, units_reused: The units of work that this call did, and found done.
    """

    report: Path
    summary: list[dict[str, Any]]
    aggregate: list[dict[str, Any]]
    differences: list[dict[str, Any]]
    novices: list[dict[str, Any]]
    failures: dict[str, str]
    units_made: int = 0
    units_reused: int = 0

    def __repr__(self) -> str:
        return f"<BenchmarkResult in {self.report.parent}, {len(self.failures)} failed tasks>"


def write_outputs(folder: RunFolder) -> BenchmarkResult:
    results = load_results(folder)
    statistics = Statistics(results)
    tables: dict[str, Any] = {
        "summary": statistics.summary(),
        "aggregate": statistics.aggregate(),
        "differences": statistics.differences(),
        "novices": [row for task in results.tasks for row in novice_rows(results, task)],
    }
    for name, rows in (tables | {"curves": statistics.curves()}).items():
        write_table(folder.path / f"{name}.csv", rows)
    write_episodes(folder.path / "episodes.csv", results)
    write_page(folder, results, tables)
    failures = {task.name: task.failure for task in results.tasks if task.failure}
    return BenchmarkResult(report=folder.path / "report.html", failures=failures, **tables)


def build_report(folder: PathLike) -> BenchmarkResult:
    """Write a run folder's tables, figures and report again, without playing or unpickling."""
    run = RunFolder(folder)
    run.manifest()  # Before the lock, which would leave a file in a folder that is not a run's.
    with run.locked():
        return write_outputs(run)
