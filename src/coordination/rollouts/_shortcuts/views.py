"""Exact reuse of MiniGrid views: building one is most of a step, and most views are repeats."""

from __future__ import annotations

import sys
from typing import Any

import gymnasium as gym

_VIEW_METHODS = ("gen_obs", "gen_obs_grid", "get_view_exts")


def reuse_views(env: gym.Env, *, untouched: bool = False) -> None:
    """Make a MiniGrid env take its views from a cache shared by the process.

    Other envs, and those with view code of their own, are left alone. Deep copies and pickles of
    the env keep the shortcut; a shallow copy would go on showing the original's views.
    `untouched` promises that only stock code will handle the env, which saves a check.
    """
    module = sys.modules.get("minigrid.minigrid_env")
    level: Any = env.unwrapped
    if module is None or not isinstance(level, module.MiniGridEnv):
        return
    for name in _VIEW_METHODS:
        if name in vars(level) or getattr(type(level), name) is not vars(module.MiniGridEnv)[name]:
            return

    from coordination.rollouts._shortcuts.view_cache import CachedViews

    level.gen_obs = CachedViews(level, recolours=not untouched)


def clear_views() -> None:
    """Forget every cached view."""
    cache = sys.modules.get(f"{__package__}.view_cache")
    if cache is not None:
        cache.images.clear()
