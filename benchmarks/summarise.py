"""Prints the tables of docs/results.md as Markdown, and keeps their CSV files and figures.

python benchmarks/summarise.py runs

The folder holds a run folder for each suite. Of a run that stopped early, the whole seeds count.
"""

import argparse
import csv
import math
import shutil
from pathlib import Path

import numpy as np

from coordination.benchmark import build_report
from coordination.benchmark._boards import by_board, leaderboard
from coordination.benchmark._measures import BEST_ALONE, spending
from coordination.benchmark._methods import ALONE, UNVALIDATED
from coordination.benchmark._results import load_results
from coordination.benchmark._statistics import Statistics
from coordination.benchmark._store import RunFolder

ROOT = Path(__file__).parents[1]
FIGURE = "minigrid/figures/leaderboard-calls.png"
OURS = ("auto", "learning", "apprentice", "teach")
# Two policies that both solve a task differ by chance, so a near miss is shown too.
SLACKS = (0.0, 0.01)


def table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(str(cell).replace("|", r"\|") for cell in row), "|")


def shown(value, spec):
    return "" if value is None else format(value, spec)


def interval(mean, low, high, spec):
    return "" if mean is None else f"{mean:{spec}} [{low:{spec}}, {high:{spec}}]"


class Suite:
    def __init__(self, results):
        self.results, self.tasks, self.kinds = results, results.tasks, results.methods
        self.statistics = Statistics(results)
        self.boards = by_board(leaderboard(results, self.statistics.aggregate()))
        self.prefix = results.measure.removesuffix("auc")
        self.measure = "relative AUC" if self.prefix else "AUC"

    def of_kind(self, kind):
        """Its labels by their caps, the smallest first. No cap is an infinite one."""
        options = self.tasks[0].config.get("method_options", {})
        labels = [row["method"] for row in self.boards.get("true", []) if row["score"] == kind]
        caps = {options.get(each, {}).get("max_expert_calls", math.inf): each for each in labels}
        return dict(sorted(caps.items()))

    def describe(self):
        config = self.results.config
        novices = {novice for task in self.tasks for novice in task.novices}
        print(f"Seeds {config['seeds']}, {len(novices)} distinct novices,", end=" ")
        print(f"{config['episodes']} test episodes. Tasks: {len(self.tasks)}.")
        for row in self.statistics.novices():
            if not row["learned"]:
                print(f"On {row['task']}, the novice of seed {row['seed']} did not learn.")
        for task in self.tasks:
            if task.failure:
                print(f"{task.name}: {task.failure}")

    def means(self):
        own = {(r["task"], r["method"], r["validation"]): r for r in self.statistics.summary()}
        rows = []
        for board, row in ((board, row) for board, rows in self.boards.items() for row in rows):
            if board == "simulated" and row["method"] in ALONE:
                continue
            cells = [own.get((t.name, row["method"], row["validation"]), {}) for t in self.tasks]
            everywhere = row["tasks"] == len(self.tasks)
            has_ceilings = all(cell.get("ceiling_share") is not None for cell in cells)
            rows.append(
                [
                    f"`{row['method']}`" + ", simulated" * (board == "simulated"),
                    interval(row["mean"], row["ci_low"], row["ci_high"], ".3f") * everywhere,
                    shown(row["ceiling_share"], ".0%") * has_ceilings,
                    shown(row["expert_calls"], ",") + "†" * (row["shared_by"] > 1),
                    *(shown(cell.get(row["measure"]), ".2f") for cell in cells),
                ]
            )
        # Two tables, since one would not fit a phone.
        table(self.measure, ["method", "mean", "of the ceiling", "calls"], [r[:4] for r in rows])
        header = ["method", *(task.name for task in self.tasks)]
        table(f"{self.measure} by task", header, [[r[0], *r[4:]] for r in rows])

    def differences(self):
        autos, learners = self.of_kind("auto"), self.of_kind("learning")
        pairs = [
            (label, autos[cap]) for cap, label in self.of_kind("teach").items() if cap in autos
        ]
        # The best of those that ran on every task, and the best gate that learns from answers.
        rivals = [
            r for r in self.boards.get("true", []) if r["score"] not in (*UNVALIDATED, "auto")
        ]
        gates = [row for row in rivals if row["score"].endswith("_dagger")]
        for best in dict.fromkeys(row["method"] for row in rivals[:1] + gates[:1]):
            pairs += [(label, best) for label in list(autos.values())[-2:]]
        pairs += [(a, b) for a in self.of_kind("apprentice").values() for b in learners.values()]
        pairs += [(label, BEST_ALONE) for label in learners.values()]
        columns = {
            f"`{first}` minus `{second}`": self.statistics.difference(
                ("true", first), ("true", second)
            )
            for first, second in pairs
        }
        keys = [f"{self.prefix}{key}" for key in ("difference", "ci_low", "ci_high")]
        names = ["", *(task.name for task in self.tasks)]
        rows = [
            [title, *(interval(*map(gaps.get(name, {}).get, keys), "+.3f") for name in names)]
            for title, gaps in columns.items()
        ]
        table(f"Paired differences in {self.measure}", ["", "mean", *names[1:]], rows)

    def against_dagger(self):
        """The fewest answers with which a run of teach matches DAgger, as a share of DAgger's."""
        daggers, teachers = list(self.of_kind("dagger").values()), self.of_kind("teach").values()
        if not (daggers and teachers):
            return
        rows, shares, alphas = [], [], self.results.config["alphas"]
        own = {(r["task"], r["method"]): r["return_alone"] for r in self.statistics.summary()}
        for task in self.tasks:
            played = [task.played.get(("true", label)) for label in (daggers[-1], *teachers)]
            if None in played or task.scale is None:
                continue
            calls = np.array([spending(each)["expert_calls"] for each in played])
            helped = np.array([each.areas.mean() for each in played]) / (alphas[-1] - alphas[0])
            alone = np.array([own[task.name, label] for label in (daggers[-1], *teachers)])
            shares.append(
                [
                    min(
                        calls[1:][returns[1:] >= returns[0] - slack * task.scale.height],
                        default=math.inf,
                    )
                    / calls[0]
                    for returns in (helped, alone)
                    for slack in SLACKS
                ]
            )
            runs = [
                f"{c:,}: {h:.3f}, {a:.3f}" for c, h, a in zip(calls, helped, alone, strict=True)
            ]
            rows.append([task.name, *runs])
        rows.append(["median", *[""] * (1 + len(teachers))])
        for row, own in zip(rows, [*shares, np.median(shares, axis=0)], strict=True):
            row += ["not reached" if math.isinf(share) else f"{share:.0%}" for share in own]
        readings = [f"{how}, slack {slack}" for how in ("with help", "alone") for slack in SLACKS]
        title = (
            "Answers: return after cost with help, return alone. Then the share of DAgger's answers"
        )
        table(title, ["task", daggers[-1], *teachers, *readings], rows)

    def seconds(self):
        rows = []
        for board, row in ((board, row) for board, rows in self.boards.items() for row in rows):
            played = [task.played.get((row["validation"], row["method"])) for task in self.tasks]
            jobs = [
                job for each in played if each for job in each.metadata if "test_seconds" in job
            ]
            if jobs:
                means = [
                    np.mean([job[f"{part}_seconds"] for job in jobs]) for part in ("tuning", "test")
                ]
                rows.append([f"`{row['method']}`", board, *(f"{mean:.1f}" for mean in means)])
        title = "Mean CPU seconds for one novice. Methods that share a job each show its total"
        table(title, ["method", "validation", "before the test", "test"], rows)


def keep(result, folder):
    kinds = {row["method"]: row["score"] for row in result.leaderboard}
    tables = {name: getattr(result, name) for name in ("summary", "aggregate", "novices")}
    tables["differences"] = [row for row in result.differences if kinds.get(row["method"]) in OURS]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows(list(row) for row in rows[:1])
            for row in rows:
                writer.writerow(f"{v:.7g}" if isinstance(v, float) else v for v in row.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--print-only", action="store_true", help="Change no file.")
    arguments = parser.parse_args()
    for run in (path.parent for path in sorted(arguments.runs.glob("*/run.json"))):
        suite = Suite(load_results(RunFolder(run)))
        print(f"\n## {run.name}\n")
        for part in (
            suite.describe,
            suite.means,
            suite.differences,
            suite.against_dagger,
            suite.seconds,
        ):
            part()
        if not arguments.print_only:
            keep(build_report(run), ROOT / "benchmarks" / "results" / run.name)
    if (arguments.runs / FIGURE).exists() and not arguments.print_only:
        shutil.copy(arguments.runs / FIGURE, ROOT / "docs" / "images" / "calls.png")


if __name__ == "__main__":
    main()
