"""What the PPO recipe learns: sampled return on the training levels, beside the planner's."""

import argparse
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from coordination.minigrid import RECIPE_ENVS, PlannerExpert, make_env, ppo_recipe
from coordination.rollouts._shortcuts.views import reuse_views

STEPS = {
    "MiniGrid-DoorKey-5x5-v0": 40_000,
    "MiniGrid-LavaGapS5-v0": 40_000,
    "MiniGrid-DistShift1-v0": 160_000,
    "MiniGrid-MultiRoom-N2-S4-v0": 50_000,
    "MiniGrid-SimpleCrossingS9N1-v0": 200_000,
}
EPISODE_SEEDS = range(10_000, 10_200)


def make_fast_env(env_id: str) -> gym.Env:
    env = make_env(env_id)
    reuse_views(env)
    return env


def mean_return(env_id: str, model: PPO | None) -> float:
    """The model's mean return when sampling or, without a model, the planner's."""
    env, planner, returns = make_fast_env(env_id), PlannerExpert(), []
    for seed in EPISODE_SEEDS:
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            action = model.predict(observation)[0] if model else planner.act(observation, env)
            observation, reward, terminated, truncated, _ = env.step(action)
        returns.append(reward)  # These levels pay only at the last step.
    return float(np.mean(returns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env_ids", nargs="*", default=list(STEPS))
    parser.add_argument("--steps", type=int, help="needed for levels other than the default ones")
    options = parser.parse_args()
    torch.set_num_threads(1)

    print("| level | steps | CPU seconds a seed | return, seeds 0, 1, 2 | planner |")
    print("|---|---|---|---|---|")
    for env_id in options.env_ids:
        steps, seconds, returns = options.steps or STEPS[env_id], [], []
        for seed in range(3):
            envs = make_vec_env(partial(make_fast_env, env_id), RECIPE_ENVS, seed=seed)
            model = PPO(env=envs, seed=seed, **ppo_recipe(envs.observation_space))
            started = time.process_time()
            model.learn(steps)
            seconds.append(time.process_time() - started)
            returns.append(f"{mean_return(env_id, model):.2f}")
        row = f"{env_id} | {steps:,} | {np.mean(seconds):.0f} | {', '.join(returns)}"
        print(f"| {row} | {mean_return(env_id, None):.2f} |", flush=True)


if __name__ == "__main__":
    main()
