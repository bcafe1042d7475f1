"""Return against capacity, when twenty robots share a few operators.

Run: python benchmarks/fleet.py

Each rule is calibrated on validation levels as if operators were plenty. Its confidence then says
who is served: a learned one, the novice's largest probability, or a random number.
"""

import argparse
import itertools
import json
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

from coordination import Coordinator, calibrate, explore
from coordination.minigrid import PlannerExpert
from coordination.policies import load_model
from coordination.training import train_novice

ROBOTS, COST, CAPACITIES = 20, 0.01, (0, 1, 2, 4, 8, 20)
RULES = {"learned": "auto", "logit": "max_prob", "random": "random"}
TASKS = {
    "lava-gap": ("MiniGrid-LavaGapS5-v0", "MiniGrid-LavaGapS7-v0", 40_000),
    "multi-room": ("MiniGrid-MultiRoom-N2-S4-v0", "MiniGrid-MultiRoom-N4-S5-v1", 60_000),
}
VALIDATION, TEST = 10_000, 20_000
FOLDER = Path("runs/fleet")


def fleet_returns(env_id, novice, rule, capacity, levels):
    """The return after cost on each level.

    Robots take further levels until these have all ended, so the fleet stays whole and long
    episodes count as much as short ones.
    """
    envs, expert = [gym.make(env_id) for _ in range(ROBOTS)], PlannerExpert()
    spaces = envs[0].observation_space, envs[0].action_space
    coordinator, seeds = Coordinator(novice, rule, *spaces, cost=COST), itertools.count(TEST)

    def begin(env):
        seed = next(seeds)
        return seed, coordinator.begin(seed), env.reset(seed=seed)[0]

    robots, returns = list(map(begin, envs)), {}
    while len(returns) < levels:
        for _, episode, observation in robots:
            episode.decide(observation)
        decisions = coordinator.allocate([episode for _, episode, _ in robots], capacity)
        for place, (env, decision) in enumerate(zip(envs, decisions, strict=True)):
            seed, episode, observation = robots[place]
            answer = expert.act(observation, env) if decision.ask else None
            action = decision.proposal if answer is None else answer
            observation, reward, terminated, truncated, _ = env.step(action)
            info = episode.commit(answer, reward=reward, terminated=terminated, truncated=truncated)
            if episode.ended and seed < TEST + levels:
                returns[seed] = info["env_return"] - info["help_cost"]
            robots[place] = begin(env) if episode.ended else (seed, episode, observation)
    return np.array(list(returns.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--levels", type=int, default=128)
    levels, found = parser.parse_args().levels, {}
    warnings.simplefilter("ignore")
    FOLDER.mkdir(parents=True, exist_ok=True)
    print("| task | rule |", " | ".join(map(str, CAPACITIES)), "|")
    print("|---" * (2 + len(CAPACITIES)) + "|")
    for task, (train, test, steps) in TASKS.items():
        if not (path := FOLDER / f"{task}.zip").exists():
            train_novice(train, steps=steps).save(path)
        novice = load_model(path)
        pool = explore(train, novice, seeds=range(levels))
        for name, score in RULES.items():
            seeds, team = range(VALIDATION, VALIDATION + levels), (test, novice, PlannerExpert())
            rule = calibrate(pool, *team, score=score, cost=COST, seeds=seeds).rule
            runs = [fleet_returns(test, novice, rule, each, levels) for each in CAPACITIES]
            means, errors = np.mean(runs, axis=1), np.std(runs, axis=1, ddof=1) / levels**0.5
            found[f"{task}, {name}"] = {"means": means.tolist(), "standard_errors": errors.tolist()}
            print(f"| {task} | {name} |", " | ".join(f"{mean:.2f}" for mean in means), "|")
    (FOLDER / "fleet.json").write_text(json.dumps({"capacities": CAPACITIES} | found, indent=1))


if __name__ == "__main__":
    main()
