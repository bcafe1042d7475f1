"""Speed beside the last release and DuoAI, as ratios from one run. `make bench` runs this.

Agents are trained once, and each row's timings are written to runs/speed/ROW.json.
"""

import argparse
import json
import sys

from rich.console import Console
from rich.table import Table
from rows import OTHERS, SIZES, TARGETS
from sides import FOLDER, Sides

NEEDS = TARGETS | OTHERS
ROWS = {row.__name__: row for row in NEEDS}


def number(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--duoai", default=".venv-duoai/bin/python", help="DuoAI's Python")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"There is no row {min(unknown)!r}. Choose from {', '.join(ROWS)}.")
    chosen = [ROWS[name] for name in options.rows]
    chosen = chosen or list(TARGETS if options.size == "quick" else NEEDS)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for task in sorted({task for row in chosen for task in NEEDS[row]}):
        if not (FOLDER / f"{task}.trained").exists():
            Sides(options.duoai).ours("train", task=task)
            (FOLDER / f"{task}.trained").touch()
    table, failed = Table("work", "first", "second", "ratio", "target"), []
    for row in chosen:
        sides = Sides(options.duoai)
        try:
            lines = list(row(sides, SIZES[options.size]))
        except (AssertionError, RuntimeError) as error:  # The other rows are still worth having.
            print(f"{row.__name__}: {error}", file=sys.stderr)
            failed.append(row.__name__)
            continue
        for work, first, second, target in lines:
            ratio = number(first / second) if second else ""
            table.add_row(work, number(first), number(second), ratio, target)
        record = {"size": options.size, "lines": lines, "runs": sides.runs}
        (FOLDER / f"{row.__name__}.json").write_text(json.dumps(record, indent=1))
    Console(width=150, markup=False).print(table)
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
