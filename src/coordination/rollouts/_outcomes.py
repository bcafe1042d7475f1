"""What happened in each episode, apart from what help costs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np


class Outcomes(NamedTuple):
    """Arrays `(rules, episodes)`, or `(episodes,)` for one rule."""

    env_returns: np.ndarray
    requests: np.ndarray
    switches: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    #: The last step's `info["is_success"]`, or else whether the env's return is positive.
    successes: np.ndarray
    last_rewards: np.ndarray

    @classmethod
    def blank(cls, rules: int, episodes: int) -> Self:
        dtypes = (np.float64, np.int64, np.int64, np.int64, bool, bool, np.float64)
        return cls(*(np.zeros((rules, episodes), dtype) for dtype in dtypes))

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> Self:
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def select(self, index: Any) -> "Outcomes":
        return Outcomes(*(array[index] for array in self))

    def returns(self, cost: float, switch_cost: float = 0.0) -> np.ndarray:
        return self.env_returns - cost * self.requests - switch_cost * self.switches

    def help_rate(self) -> np.ndarray:
        return self.requests.sum(axis=-1) / self.lengths.sum(axis=-1)
