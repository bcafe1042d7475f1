"""What teaching costs, as ratios from one run: python benchmarks/teaching.py [NOVICE.zip]

Without a file it trains the demo's novice on DoorKey-5x5. All times are CPU time.
"""

import json
import resource
import sys
import time
import warnings

import numpy as np

from coordination import (
    Apprentice,
    Coordinator,
    HelpRule,
    calibrate,
    evaluate,
    explore,
    fit_score,
    teach,
)
from coordination.minigrid import PlannerExpert
from coordination.policies import load_model
from coordination.training import train_novice

TRAIN_ENV, TEST_ENV, COST = "MiniGrid-DoorKey-5x5-v0", "MiniGrid-DoorKey-8x8-v0", 0.03


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def step_time(novice, rule, episodes):
    """Of decide plus commit, over recorded observations."""
    spaces = episodes.observation_space, episodes.action_space
    coordinator = Coordinator(novice, rule, *spaces)
    observations = episodes.batch().observation_rows[:1000]

    def play():
        for observation, step in zip(observations, episodes.steps, strict=False):
            if step == 0:
                episode = coordinator.begin(seed=0)
            episode.decide(observation)
            episode.commit(reward=0.0)

    return min(timed(play)[0] for _ in range(3)) / len(observations)


def main():
    warnings.simplefilter("ignore")
    novice = load_model(sys.argv[1]) if sys.argv[1:] else train_novice(TRAIN_ENV, steps=120_000)
    team = TEST_ENV, novice, PlannerExpert()
    pool = explore(TRAIN_ENV, novice, seeds=range(256))
    teaching, taught = timed(
        lambda: teach(*team, cost=COST, max_expert_calls=1000, seeds=range(10_000, 11_000))
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    auto, _ = timed(lambda: calibrate(pool, *team, cost=COST, seeds=range(10_000, 10_256)))

    shown = evaluate(*team, HelpRule.always(), seeds=range(660), record=True).episodes
    few, many = (
        shown.select(slice(np.searchsorted(np.bincount(shown.episode).cumsum(), answers) + 1))
        for answers in (1000, 10_000)
    )
    short, long = (timed(lambda own=own: Apprentice(novice).fit(own))[0] for own in (few, many))
    fresh = evaluate(*team, HelpRule.always(), seeds=range(5000, 5080), record=True).episodes
    score_step = step_time(novice, HelpRule(fit_score("disagreement", few), -0.5), fresh)
    own_step = step_time(taught.novice, HelpRule("confidence", 0.5), fresh)
    figures = {
        "teach_seconds": teaching,
        "auto_seconds": auto,
        "teach_over_auto": teaching / auto,
        "peak_megabytes_after_teach": peak,
        "apprentice_step_microseconds": 1e6 * own_step,
        "learned_score_step_microseconds": 1e6 * score_step,
        "step_ratio": own_step / score_step,
        "answers_ratio": len(many) / len(few),
        "fit_time_ratio": long / short,
    }
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}, indent=1))


if __name__ == "__main__":
    main()
