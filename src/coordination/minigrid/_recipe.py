"""PPO settings that learn the small MiniGrid levels quickly."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces
from minigrid.wrappers import FullyObsWrapper

from coordination.minigrid._observations import is_minigrid

RECIPE_ENVS = 32
"""How many envs `ppo_recipe` is made for."""


def ppo_recipe(observation_space: spaces.Space) -> dict[str, Any]:
    """PPO settings that learn the small MiniGrid levels quickly, on `RECIPE_ENVS` envs at once.

    Args:
        observation_space: That of an env from `make_env`.

    Returns:
        Keyword arguments for SB3's `PPO`, with `OneHotGrid` as the features extractor.
    """
    from torch import nn

    from coordination.minigrid._network import OneHotGrid

    return {
        "policy": "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy",
        "policy_kwargs": {
            "features_extractor_class": OneHotGrid,
            "net_arch": {"pi": [128, 64], "vf": [64]},
            "activation_fn": nn.ReLU,
        },
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 4,
        "learning_rate": 1e-3,
        "gamma": 0.95,
        "gae_lambda": 0.9,
        "ent_coef": 0.03,
    }


def one_hot_settings(env: gym.Env) -> dict[str, Any] | None:
    """The `policy_kwargs` for `OneHotGrid`, or None if it cannot read the env. Resets the env."""
    from coordination.minigrid._network import OneHotGrid

    if not is_minigrid(env):
        return None
    arguments = {"states": 4} if f"<{FullyObsWrapper.__name__}<" in str(env) else {}
    try:
        extractor = OneHotGrid(env.observation_space, **arguments)
    except ValueError:
        return None
    observation, _ = env.reset(seed=0)
    image = observation["image"] if isinstance(observation, dict) else observation
    # After SB3's transposing, a side of 3 could not be told from the channels.
    is_clear = image.shape[2] == 3 and (3 not in image.shape[:2] or image.shape == (3, 3, 3))
    if not (is_clear and (image < extractor.channel_sizes).all()):
        return None
    return {"features_extractor_class": OneHotGrid, "features_extractor_kwargs": arguments}
