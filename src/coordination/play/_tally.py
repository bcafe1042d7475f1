"""The counts and charts on the page."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from coordination.play._session import Turn

_STEPS_SHOWN = 200
_EPISODES_SHOWN = 40


def finite(number: float) -> float | None:
    """JSON has no infinity."""
    return float(number) if math.isfinite(number) else None


def _actor(turn: Turn) -> str:
    if turn.action is not None:
        return "answered" if turn.asks else "took_over"
    if turn.asks:
        return "declined" if turn.answered else "expired"
    return "novice"


class Tally:
    """The episode under way, step by step, and the totals of the last few before it."""

    def __init__(self, finished: Iterable[dict[str, Any]] = ()) -> None:
        self.finished = deque(finished, _EPISODES_SHOWN)
        self.number = self.finished[-1]["number"] if self.finished else 0
        self.env_return = self.cost = 0.0
        self._actors: Counter[str] = Counter()
        self._trace: deque[tuple[float | None, str]] = deque(maxlen=_STEPS_SHOWN)

    def begin(self) -> None:
        self.number += 1
        self.env_return = self.cost = 0.0
        self._actors.clear()
        self._trace.clear()

    def count(self, turn: Turn, confidence: float | None, reward: float, cost: float) -> None:
        self._actors[_actor(turn)] += 1
        self._trace.append((confidence, _actor(turn)))
        self.env_return += reward
        self.cost += cost

    def finish(self, success: bool | None) -> None:
        """`success` is None if play stopped in the middle of the episode."""
        self.finished.append(self.totals() | {"success": success})

    def drop_from(self, number: int) -> None:
        """Forget this episode and any later one. The next takes its number."""
        while self.finished and self.finished[-1]["number"] >= number:
            self.finished.pop()
        self.number = number - 1

    @property
    def steps(self) -> int:
        return self._actors.total()

    @property
    def persons_steps(self) -> int:
        return self._actors["answered"] + self._actors["took_over"]

    def totals(self) -> dict[str, Any]:
        counts = {name: self._actors[name] for name in ("answered", "declined", "expired")}
        return counts | {
            "number": self.number,
            "steps": self.steps,
            "requests": sum(counts.values()),
            "took_over": self._actors["took_over"],
            "env_return": finite(self.env_return),
            "cost": self.cost,
        }

    def to_json(self) -> dict[str, Any]:
        totals = self.totals() if self.number or self.steps else None
        return {"totals": totals, "trace": list(self._trace), "episodes": list(self.finished)}
