"""MiniGrid and BabyAI: observations for SB3, a PPO recipe, and experts that need no training."""

from typing import TYPE_CHECKING, Any

from coordination.minigrid._babyai import BabyAIExpert
from coordination.minigrid._levels import level_id
from coordination.minigrid._observations import (
    MissionTokens,
    is_minigrid,
    make_env,
    sb3_observations,
)
from coordination.minigrid._planner import PlannerExpert
from coordination.minigrid._recipe import RECIPE_ENVS, ppo_recipe

if TYPE_CHECKING:
    from coordination.minigrid._network import OneHotGrid

__all__ = [
    "RECIPE_ENVS",
    "BabyAIExpert",
    "MissionTokens",
    "OneHotGrid",
    "PlannerExpert",
    "is_minigrid",
    "level_id",
    "make_env",
    "ppo_recipe",
    "sb3_observations",
]


def __getattr__(name: str) -> Any:
    if name == "OneHotGrid":  # Loaded on demand, because it brings in torch and SB3.
        from coordination.minigrid._network import OneHotGrid

        return OneHotGrid
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
