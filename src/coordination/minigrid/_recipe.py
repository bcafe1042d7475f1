"""PPO settings that learn the small MiniGrid levels quickly."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

RECIPE_ENVS = 32


def ppo_recipe(observation_space: spaces.Space) -> dict[str, Any]:
    """Keyword arguments for SB3's `PPO`, tuned for `RECIPE_ENVS` envs from `make_env`."""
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
