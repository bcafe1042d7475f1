"""Making the envs that the runner and the trainer own."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from coordination._checks import nearest_name
from coordination.rollouts._copies import can_copy

#: A Gymnasium id, or a function that makes an env or a vector env.
EnvSource = str | Callable[[], Any]
DEFAULT_STEP_LIMIT = 10_000


def _specs_named(name: str) -> list[gym.envs.registration.EnvSpec]:
    return [s for s in gym.registry.values() if name in (s.id, s.id.rpartition("-v")[0])]


def env_spec(env_id: str) -> gym.envs.registration.EnvSpec:
    """The spec of an id, which unlike the id also works in a process that never registered it."""
    module, _, name = env_id.rpartition(":")
    if name not in gym.registry:
        try:
            importlib.import_module(module or "minigrid")
        except ImportError as error:
            raise ValueError(f"Cannot import the module of {env_id!r}: {error}.") from error
    if not (versions := _specs_named(name)):
        try:
            importlib.import_module("ale_py")
        except ImportError:
            if name.upper().startswith("ALE/"):
                raise ValueError(f"{env_id} is an Atari game. Run pip install ale-py.") from None
    if not (versions := versions or _specs_named(name)):
        raise ValueError(
            f"Unknown env {env_id!r}.{nearest_name(name, gym.registry)} "
            "Write 'module:Id' for an env that a module registers."
        )
    return max(versions, key=lambda spec: (spec.id == name, spec.version or 0))


def env_maker(make_env: EnvSource) -> Callable[[], gym.Env]:
    if isinstance(make_env, str):
        return partial(gym.make, env_spec(make_env), disable_env_checker=True)
    if isinstance(make_env, gym.Env) or not callable(make_env):
        raise TypeError(
            f"make_env must be a Gymnasium id or a function without arguments, not {make_env!r}. "
            "Episodes run side by side, so pass something like lambda: gym.make('CartPole-v1')."
        )
    return make_env


def new_env(maker: Callable[[], Any], shortcuts: bool = True) -> gym.Env:
    return prepared(maker(), shortcuts)


def prepared(env: Any, shortcuts: bool) -> gym.Env:
    """What `make_env` returned, checked and with its shortcuts."""
    if not isinstance(env, gym.Env):
        raise TypeError(f"make_env returned a {type(env).__name__}. Return one Gymnasium env.")
    if shortcuts and "minigrid" in sys.modules:
        from coordination.minigrid import reuse_views

        reuse_views(env, recolours=not can_copy(env))
    return env


def own_step_limit(env: gym.Env) -> int:
    """The longest episode that the env says it allows, or 0."""
    limits = [getattr(env.unwrapped, "max_steps", None)]
    while isinstance(env, gym.Wrapper):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    return max((limit for limit in limits if isinstance(limit, int)), default=0)
