"""MiniGrid observations that SB3 and vector envs can use."""

from __future__ import annotations

import functools
import re
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import ImgObsWrapper

PADDING, UNKNOWN = 0, 1
_WORDS = (
    "red green blue purple yellow grey ball box door key object goal lava square room rooms "
    "go get pick up put open fetch find reach avoid traverse unlock use must "
    "a the to next near and then after you your on in of at from left right front behind "
    "opening matching end hallway maze"
)
# A word's token is its place here, so saved novices depend on this order.
VOCABULARY = ("<padding>", "<unknown>", *_WORDS.split())
_TOKENS = {word: token for token, word in enumerate(VOCABULARY)}
# BabyAI's longest sentence: four clauses of 17 words, and four words that join them.
LONGEST_MISSION = 72


def is_minigrid(env: gym.Env) -> bool:
    """Whether a MiniGrid or BabyAI level lies under the env's wrappers."""
    return isinstance(env.unwrapped, MiniGridEnv)


def level_name(env: gym.Env) -> str:
    level = env.unwrapped
    return level.spec.id if level.spec is not None else type(level).__name__


@functools.lru_cache(maxsize=4096)
def _tokenise(mission: str, length: int) -> np.ndarray:
    words = re.findall(r"\w+", mission.lower())
    if len(words) > length:
        raise ValueError(
            f"The mission {mission!r} has {len(words)} words, but there is room for {length}. "
            "Pass a larger length to MissionTokens."
        )
    tokens = np.full(length, PADDING, np.int64)
    tokens[: len(words)] = [_TOKENS.get(word, UNKNOWN) for word in words]
    return tokens


class MissionTokens(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Observe a Dict of `image` and `mission`: `length` word tokens, padded with zeros.

    The vocabulary is fixed, so tokens mean the same on every level. Other words become token 1.
    """

    copy_safe = True

    def __init__(self, env: gym.Env, length: int = LONGEST_MISSION) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, length=length)
        gym.ObservationWrapper.__init__(self, env)
        self.length = length
        words = spaces.Box(0, len(VOCABULARY) - 1, (length,), np.int64)
        self.observation_space = spaces.Dict(image=_stock_space(env)["image"], mission=words)

    def observation(self, observation: dict[str, Any]) -> dict[str, np.ndarray]:
        tokens = _tokenise(observation["mission"], self.length)
        return {"image": observation["image"], "mission": tokens.copy()}


def sb3_observations(env: gym.Env, *, mission: bool | None = None) -> gym.Env:
    """Wrap a MiniGrid env to observe its image alone, or with `mission` also the mission's words.

    `mission` defaults to true on BabyAI levels. An env whose observations are already converted
    is returned as it is, unless `mission` asks for the other form.
    """
    if not is_minigrid(env):
        raise ValueError(
            f"{level_name(env)} is not a MiniGrid level. Use it as it is, from gymnasium.make."
        )
    space = env.observation_space
    if isinstance(space, spaces.Box) and not mission:
        return env
    has_tokens = isinstance(space, spaces.Dict) and isinstance(space.get("mission"), spaces.Box)
    if has_tokens and mission is not False:
        return env
    if mission is None:
        mission = isinstance(env.unwrapped, RoomGridLevel)
    if mission:
        return MissionTokens(env)
    _stock_space(env)
    return ImgObsWrapper(env)


def make_env(env_id: str, *, mission: bool | None = None, **kwargs: Any) -> gym.Env:
    """`gymnasium.make(env_id, **kwargs)`, with the observations of `sb3_observations`."""
    return sb3_observations(gym.make(env_id, **kwargs), mission=mission)


def _stock_space(env: gym.Env) -> spaces.Dict:
    space = env.observation_space
    if not (isinstance(space, spaces.Dict) and {"image", "mission"} <= set(space.keys())):
        raise ValueError(
            f"{level_name(env)} observes {space}, not MiniGrid's image and mission. "
            "Pass the env without the wrapper that changed its observations."
        )
    return space
