"""A user's function as a score."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from coordination.rules._scorer import Scorer, States, check_input


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


class FunctionScorer(Scorer):
    """The function maps a batch of the input `on` to one confidence a row."""

    _kind = "function"

    def __init__(self, function: Callable[[Any], Any], on: str, name: str | None = None) -> None:
        self.name = name or function_name(function)
        self.on = check_input(on)
        self._function = function

    def _of_states(self, states: States) -> np.ndarray:
        batch = states.observations if self.on == "observation" else states.vectors(self.on)
        scores = np.asarray(self._function(batch), dtype=np.float64)
        if scores.shape != (len(states),):
            raise ValueError(
                f"The score {self.name!r} returned shape {scores.shape} for a batch of "
                f"{len(states)}. Return one number a row, for instance by reducing over axis=-1."
            )
        return scores

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"name": self.name, "on": self.on}, {}

    @property
    def _identity(self) -> Hashable:
        return self._kind, self.on, id(self._function)
