"""Telling levels apart: different seeds often give the same one."""

from __future__ import annotations

import hashlib
from typing import Any

import gymnasium as gym

from coordination.minigrid._observations import is_minigrid, level_name


def level_id(env: gym.Env) -> str:
    """A digest of the level just reset, equal for equal levels in any process.

    It covers the grid, the agent's pose, the mission, and what is carried or inside boxes.
    """
    if not is_minigrid(env):
        raise ValueError(f"{level_name(env)} is not a MiniGrid level, so it has no level id.")
    level: Any = env.unwrapped
    if level.agent_pos is None:
        raise ValueError(f"{level_name(env)} has no level yet. Call reset first.")
    pose = [int(value) for value in (*level.agent_pos, level.agent_dir)]
    items = [_describe(item) for item in (level.carrying, *level.grid.grid)]
    description = (int(level.grid.width), pose, str(level.mission), items)
    return hashlib.blake2b(repr(description).encode(), digest_size=12).hexdigest()


def _describe(item: Any) -> tuple[int, ...]:
    return () if item is None else (*map(int, item.encode()), *_describe(item.contains))
