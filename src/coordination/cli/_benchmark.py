"""The commands `benchmark` and `report`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from coordination.cli._options import Json
from coordination.cli._output import print_json, print_table

if TYPE_CHECKING:
    from coordination.benchmark import BenchmarkResult


def _show(result: "BenchmarkResult", as_json: bool) -> None:
    if as_json:
        print_json(vars(result))
    else:
        headers = ("method", "tasks", "mean AUC", "95% low", "95% high", "interquartile mean")
        columns = ("method", "tasks", "mean_auc", "ci_low", "ci_high", "iqm_auc")
        ranked = sorted(result.aggregate, key=lambda row: (-row["tasks"], -row["mean_auc"]))
        for validation in dict.fromkeys(row["validation"] for row in result.aggregate):
            rows = [[row[c] for c in columns] for row in ranked if row["validation"] == validation]
            print_table(f"{validation.capitalize()} validation", headers, rows)
        for row in result.novices:
            if not row["learned"]:
                print(f"On {row['task']!r}, the novice of seed {row['seed']} did not learn.")
        if left_out := sum(row["auc"] is None for row in result.summary):
            print(f"Rows of summary.csv without an AUC: {left_out}. Their notes say why.")
        if result.units_reused:
            print(f"Units of work: {result.units_reused} reused, {result.units_made} new.")
        print(f"The report is {result.report}.")
    if result.failures:
        reasons = (f"The task {name!r} failed. {why}" for name, why in result.failures.items())
        raise RuntimeError("\n".join(reasons))


def benchmark(
    config: Annotated[Path, Argument(help="A YAML file, such as configs/quick.yaml.")],
    out: Annotated[Path, Option(help="The run folder. Finished work in it is reused.")],
    workers: Annotated[int, Option(help="Processes on this machine.")] = 1,
    scheduler: Annotated[
        str | None, Option(help="Use a Dask cluster instead, such as tcp://127.0.0.1:8786.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare ways to ask for help, and write summary.csv and report.html.

    The same command resumes a run that was stopped. If a task fails, the exit status is 1.
    """
    from coordination.benchmark import run_benchmark

    # Animations are drawn off screen, and SDL would complain of a missing display.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    _show(run_benchmark(config, out, workers=workers, scheduler=scheduler, progress=True), as_json)


def report(
    folder: Annotated[Path, Argument(help="The folder that `benchmark` wrote.")],
    as_json: Json = False,
) -> None:
    """Write a run's tables, figures and report again, without playing anything."""
    from coordination.benchmark import build_report

    _show(build_report(folder), as_json)
