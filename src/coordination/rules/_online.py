"""A threshold that holds a help rate while the scores drift."""

import math
from bisect import bisect_left, insort
from collections import deque

import numpy as np

from coordination.rules._rule import HelpRule

_WINDOW = 500
_WARM_UP = 20
_SLACK = 100


class RateKeeper:
    """Puts the threshold at a quantile of recent scores, corrected for the requests owed.

    The quantile reaches 0 or 1, which never or always asks, before the count of requests is
    `_SLACK` off its target. So the rate holds under any drift and any ties, as in adaptive
    conformal inference (Gibbs and Candes, 2021).
    """

    def __init__(self, target: float, first_threshold: float) -> None:
        self._target = target
        self._first_threshold = first_threshold
        self._recent: deque[float] = deque()
        self._sorted: list[float] = []
        self._shortfall = 0.0

    @classmethod
    def of(cls, rule: HelpRule) -> "RateKeeper | None":
        target = rule._options.target_help_rate
        return None if target is None else cls(target, rule.threshold)

    @property
    def threshold(self) -> float:
        quantile = self._target + self._shortfall / _SLACK
        if not 0 < quantile < 1:
            return math.inf if quantile > 0 else -math.inf
        if len(self._sorted) < _WARM_UP:
            return self._first_threshold
        return self._sorted[int(quantile * len(self._sorted))]

    def record(self, confidence: np.ndarray, asked: np.ndarray) -> None:
        self._shortfall += self._target * len(asked) - int(asked.sum())
        for score in confidence.tolist():
            self._recent.append(score)
            insort(self._sorted, score)
            if len(self._recent) > _WINDOW:
                del self._sorted[bisect_left(self._sorted, self._recent.popleft())]
