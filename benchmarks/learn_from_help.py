"""How well a novice does alone after `LearnFromHelp`, with its defaults, has had a few answers.

Each finished run is kept in the results file, so the script resumes where it was stopped.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv

from coordination import HelpRule, VecHelpRequestWrapper, evaluate
from coordination.minigrid import RECIPE_ENVS, PlannerExpert, make_env, ppo_recipe, reuse_views
from coordination.policies import SB3Policy, load_model
from coordination.training import LearnFromHelp

RESULTS = Path(__file__).parent / "results/learn_from_help.json"
FIRST_TRAINING_SEED = 10**9


def make_level() -> gym.Env:
    env = make_env("MiniGrid-MultiRoom-N4-S5-v1")
    reuse_views(env)
    return env


def measured(
    model: Any, env: Any, make: Any, stops: list[int], seeds: range, deterministic: bool
) -> list[dict[str, float]]:
    """Train up to each number of steps in turn, and there let the model play alone."""
    env.novice, callback, points = model, LearnFromHelp(), []
    env.seed(FIRST_TRAINING_SEED + model.seed * env.num_envs)
    never = HelpRule.never().replace(deterministic=deterministic)
    for steps in stops:
        model.learn(steps - model.num_timesteps, callback=callback, reset_num_timesteps=False)
        alone = evaluate(make, model, env.expert, never, seeds=seeds)
        points.append(
            {
                "steps": model.num_timesteps,
                "answers": env.total_answers,
                "return": round(alone.mean_return, 3),
                "success": round(alone.success_rate, 3),
            }
        )
    return points


def multi_room(seed: int, seeds: range) -> list[dict[str, float]]:
    envs, rule = DummyVecEnv([make_level] * RECIPE_ENVS), HelpRule("max_prob", 0.8)
    env = VecHelpRequestWrapper(envs, None, PlannerExpert(), rule)
    model = PPO(env=env, seed=seed, device="cpu", **ppo_recipe(env.observation_space))
    return measured(model, env, make_level, [1024, 4096], seeds, deterministic=False)


def control(
    name: str, algorithm: Any, expert: Path, seed: int, seeds: range
) -> list[dict[str, float]]:
    make = partial(gym.make, name)
    greedy = SB3Policy(load_model(expert), deterministic=True)
    env = VecHelpRequestWrapper(DummyVecEnv([make]), None, greedy, HelpRule("random", 0.25))
    settings = {"learning_rate": 1e-3, "batch_size": 64, "buffer_size": 20_000, "train_freq": 4}
    model = algorithm(
        "MlpPolicy", env, seed=seed, device="cpu", policy_kwargs={"net_arch": [64, 64]}, **settings
    )
    own = evaluate(make, greedy, greedy, HelpRule.never(), seeds=seeds).mean_return
    points = measured(model, env, make, [3600], seeds, deterministic=True)
    return [point | {"expert's return": round(own, 3)} for point in points]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a copy of the RL Zoo's rl-trained-agents")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of training")
    parser.add_argument("--first-test-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the tasks whose name holds this text")
    parser.add_argument("--results", type=Path, default=RESULTS, help="delete it to measure anew")
    options = parser.parse_args()
    torch.set_num_threads(1)

    path, first = options.results, options.first_test_seed
    levels, starts = range(first, first + 200), range(first, first + 100)
    tqc, dqn = options.zoo / "tqc/Pendulum-v1_1", options.zoo / "dqn/MountainCar-v0_1"
    tasks = {
        "MultiRoom-N4-S5, PPO": partial(multi_room, seeds=levels),
        "Pendulum, SAC": partial(control, "Pendulum-v1", SAC, tqc, seeds=starts),
        "Pendulum, TD3": partial(control, "Pendulum-v1", TD3, tqc, seeds=starts),
        "MountainCar, DQN": partial(control, "MountainCar-v0", DQN, dqn, seeds=starts),
    }
    runs = json.loads(path.read_text()) if path.exists() else {}
    for name in (name for name in tasks if options.only in name):
        for seed in options.seeds:
            if str(seed) not in runs.setdefault(name, {}):
                runs[name][str(seed)] = tasks[name](seed)
                path.with_suffix(".part").write_text(json.dumps(runs) + "\n")
                path.with_suffix(".part").replace(path)
            for point in runs[name][str(seed)]:
                print(f"{name}, seed {seed}: {point}", flush=True)


if __name__ == "__main__":
    main()
