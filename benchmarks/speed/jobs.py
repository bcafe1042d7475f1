"""The work that both libraries are timed on."""

from functools import partial
from pathlib import Path

import gymnasium as gym

from coordination import minigrid

CHECKPOINTS = Path("runs/speed")
EPISODES = 64
COST = 0.02
SCORES = ["max_prob", "max_logit", "margin", "entropy", "energy"]

# For each task: the training env, the shifted env, and the steps of the novice and the expert.
TASKS = {
    "minigrid": (
        partial(minigrid.make_env, "MiniGrid-SimpleCrossingS9N1-v0"),
        partial(minigrid.make_env, "MiniGrid-SimpleCrossingS9N2-v0"),
        (200_000, 500_000),
    ),
    "cartpole": (
        partial(gym.make, "CartPole-v1"),
        partial(gym.make, "CartPole-v1"),
        (8192, 60_000),
    ),
}


def checkpoints(task):
    return [CHECKPOINTS / f"{task}-{role}.zip" for role in ("novice", "expert")]
