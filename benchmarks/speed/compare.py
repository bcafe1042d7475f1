"""Speed beside DuoAI, as ratios from one run: compare.py DUOAI_PYTHON. `make bench` runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from coordination._parallel import ONE_THREAD
from coordination.cli._output import print_table

HERE = Path(__file__).parent
# Each from the end where DuoAI is quickest: it steps finished episodes along with the rest, which
# wastes most on MiniGrid, where their lengths differ widely.
ENV_COUNTS = {"minigrid": (1, 2, 4, 8, 16, 32, 64), "cartpole": (64, 32, 16, 8, 4, 2, 1)}
measured = {}


def run(python, script, *arguments):
    command = [python, str(HERE / script), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | ONE_THREAD, text=True, capture_output=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    result = json.loads(done.stdout.splitlines()[-1])
    print(script, *arguments, result, file=sys.stderr, flush=True)
    measured.setdefault(" ".join([script, *command[2:]]), []).append(result)
    return result


def ours(*arguments):
    return run(sys.executable, "our_side.py", *arguments)


def duoais_best_envs(python, task):
    """Tries numbers of envs until one is clearly slower than the best."""
    times = {}
    for envs in ENV_COUNTS[task]:
        times[envs] = run(python, "duoai_side.py", task, 1, envs)["seconds"]
        if times[envs] > 1.15 * min(times.values()):
            break
    return min(times, key=times.get)


def in_turns(python, task, scores, envs, turns, jobs=("pipeline",)):
    """Median seconds of DuoAI, then of each job. Ours run before and after each of DuoAI's."""
    theirs, rounds = [], []
    for turn in range(turns + 1):
        if turn:
            theirs.append(run(python, "duoai_side.py", task, scores, envs)["seconds"])
        rounds += ([ours(job, task, scores) for job in jobs] for _ in range(2))
    returns = {result["return"] for results in rounds for result in results}
    assert len(returns) == 1, "A shortcut changed a result."
    by_job = zip(*rounds, strict=True)
    return median(theirs), *(median(each["seconds"] for each in job) for job in by_job)


def main(python):
    rows = []

    def compare(work, top, bottom, target):
        rows.append((work, top, bottom, top / bottom, target))

    for task in ("minigrid", "cartpole"):
        ours("train", task)
    envs = duoais_best_envs(python, "minigrid")
    jobs = ("pipeline", "replayed", "plain")
    theirs, fast, replayed, plain = in_turns(python, "minigrid", 1, envs, 3, jobs)
    compare(f"one score: DuoAI ({envs} envs) / ours", theirs, fast, ">= 15")
    compare("one score: DuoAI / ours in a user's wrapper", theirs, replayed, "")
    compare("one score: DuoAI / ours without shortcuts", theirs, plain, "")
    compare("five scores: DuoAI / ours", *in_turns(python, "minigrid", 5, envs, 1), ">= 40")
    costs = ours("costs", "minigrid", 6)
    compare("six costs / one cost", costs["seconds"], costs["first_cost_seconds"], "<= 1.1")
    envs = duoais_best_envs(python, "cartpole")
    cartpole = in_turns(python, "cartpole", 1, envs, 3)
    compare(f"CartPole: DuoAI ({envs} envs) / ours", *cartpole, ">= 3")
    for task in ("minigrid", "cartpole"):
        microseconds = ours("steps", task, 15_000)["microseconds"]
        compare(f"{task} step (µs): wrapped / predict loop", *microseconds, "<= 1")
    for family, (bare, wide, narrow) in run(sys.executable, "families.py").items():
        compare(f"{family} step (µs): wrapped / predict loop", wide, bare, "<= 1")
        compare(f"{family} step (µs): the same, not batch-invariant", narrow, bare, "")
    # Interleaved, so that both feel the same drift of the machine.
    jobs = [ours("workers", "minigrid", count) for count in (1, 2) * 3]
    assert len({job["return"] for job in jobs}) == 1, "The number of workers changed a result."
    alone, pair = (median(job["seconds"] for job in jobs[first::2]) for first in (0, 1))
    compare("one worker / two workers", alone, pair, ">= 1.6")
    for task in ("minigrid", "cartpole"):
        both = ours("episodes", task, 128)
        compare(f"{task}: 1,280 / 128 episodes", *both["seconds"][::-1], "<= 11")
        compare(f"{task}: their peak MB", *(n / 1e6 for n in both["peak_bytes"][::-1]), "")
    print_table("Seconds, unless stated", ("work", "first", "second", "ratio", "target"), rows)
    Path("runs/speed/speed.json").write_text(json.dumps({"rows": rows, "runs": measured}, indent=1))


if __name__ == "__main__":
    main(sys.argv[1])
