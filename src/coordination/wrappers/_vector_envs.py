"""What Gymnasium's vector envs and SB3's give and take, one sub-env at a time."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from coordination.policies import Spaces
from coordination.rules import SUCCESS_KEYS, Ending

_MOST_ATTEMPTS = 5


class _SubEnv(gym.Wrapper):
    """A sub-env with the spaces that the vector env shows, which its wrappers may have changed."""

    def __init__(self, env: gym.Env, observation_space: gym.Space, action_space: gym.Space):
        super().__init__(env)
        self.observation_space = observation_space
        self.action_space = action_space


def sub_envs(vector_env: Any, observation_space: gym.Space, action_space: gym.Space) -> list[Any]:
    """The sub-envs, or `Spaces` for those that this process cannot see."""
    envs = getattr(vector_env.unwrapped, "envs", None)
    if envs is None:
        return [Spaces(observation_space, action_space)] * vector_env.num_envs
    if vector_env is vector_env.unwrapped:
        return list(envs)  # Their specs then say how to make what was played.
    return [_SubEnv(env, observation_space, action_space) for env in envs]


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # Vector envs of one kind can share one metadata dict, so the attribute comes first.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def split_actions(actions: Any, count: int, space: gym.Space | None = None) -> list[Any]:
    """One action for each env. `space` is the batch's, which tells how a structure splits."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        actions = list(iterate(space, actions))
    if not hasattr(actions, "__len__") or len(actions) != count:
        raise ValueError(f"Got the actions {actions!r} for {count} envs. Give one for each.")
    return list(actions)


def join_actions(actions: list[Any], single_space: gym.Space) -> Any:
    if single_space.shape is not None:
        return np.array(actions, dtype=single_space.dtype)
    empty: Any = create_empty_array(single_space, len(actions))
    return concatenate(single_space, actions, empty)


def reset_vector(env: VectorEnv, ended: bool, seed: Any, options: Any = None) -> tuple[Any, dict]:
    """`env.reset`, where `ended` says whether the last step ended an episode.

    Without shared memory, AsyncVectorEnv forgets over a reset that such a sub-env needs no
    autoreset now, and would spend its first step on one. So that step is taken here.
    """
    base = env.unwrapped
    forgets = isinstance(base, AsyncVectorEnv) and not base.shared_memory
    if not (ended and forgets and autoreset_mode(env) is AutoresetMode.NEXT_STEP):
        return env.reset(seed=seed, options=options)
    for _ in range(0 if options and "reset_mask" in options else _MOST_ATTEMPTS):
        base.reset(seed=seed)
        _, _, terminated, truncated, _ = base.step(base.action_space.sample())
        if not (terminated | truncated).any():
            return env.reset(seed=seed, options=options)
    raise RuntimeError(
        "AsyncVectorEnv(shared_memory=False) would reset a finished env twice. "
        "Give it autoreset_mode=AutoresetMode.SAME_STEP."
    )


def vector_ending(
    slot: int, terminated: Any, truncated: Any, info: dict, observation: Any
) -> Ending:
    """Under SAME_STEP autoreset the step's own observation and info have been moved aside."""
    if info.get("final_obs") is not None:
        observation, info = info["final_obs"][slot], info.get("final_info", {})
    own = {
        key: info[key][slot]
        for key in SUCCESS_KEYS
        if key in info and (f"_{key}" not in info or info[f"_{key}"][slot])
    }
    return Ending.of(terminated[slot], truncated[slot], observation, own)


def sb3_ending(info: dict[str, Any]) -> Ending:
    truncated = info.get("TimeLimit.truncated", False)
    return Ending.of(not truncated, truncated, info.get("terminal_observation"), info)
