"""What the PPO recipe learns: sampled return on the training levels, beside the planner's."""

import time

import numpy as np

from coordination import HelpRule, evaluate
from coordination.minigrid import PlannerExpert
from coordination.training import train_novice

STEPS = {
    "MiniGrid-DoorKey-5x5-v0": 120_000,
    "MiniGrid-LavaGapS5-v0": 40_000,
    "MiniGrid-DistShift1-v0": 200_000,
    "MiniGrid-MultiRoom-N2-S4-v0": 60_000,
    "MiniGrid-SimpleCrossingS9N1-v0": 200_000,
}


def mean_return(env_id, novice, rule):
    return evaluate(env_id, novice, PlannerExpert(), rule, seeds=range(200)).mean_return


def main():
    print("| level | steps | CPU seconds a seed | return, seeds 0, 1, 2 | planner |")
    print("|---|---|---|---|---|")
    for env_id, steps in STEPS.items():
        seconds, returns = [], []
        for seed in range(3):
            started = time.process_time()
            novice = train_novice(env_id, steps=steps, seed=seed)
            seconds.append(time.process_time() - started)
            returns.append(f"{mean_return(env_id, novice, HelpRule.never()):.2f}")
        row = f"{env_id} | {steps:,} | {np.mean(seconds):.0f} | {', '.join(returns)}"
        print(f"| {row} | {mean_return(env_id, novice, HelpRule.always()):.2f} |", flush=True)


if __name__ == "__main__":
    main()
