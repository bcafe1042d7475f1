"""A learned gate as a score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coordination.rules._batch import StepBatch, check_width
from coordination.rules._score import BuiltinScore
from coordination.scores import Softmax

_ACTIVATIONS: dict[str, Any] = {"Tanh": np.tanh, "ReLU": lambda x: np.maximum(x, 0.0)}
GATE_LAYERS = ("Linear", *_ACTIVATIONS)


def gate_inputs(batch: StepBatch, observe: Sequence[str]) -> np.ndarray:
    return np.concatenate([batch.vectors(on) for on in observe], axis=1).astype(np.float32)


class Gate(BuiltinScore):
    """The gate's probability of letting the novice act.

    It is a copy of the gate's network in plain arrays: `weight{i}` and `bias{i}` for layer i.
    """

    kind = name = "gate"

    def __init__(
        self, observe: Sequence[str], layers: Sequence[str], weights: dict[str, np.ndarray]
    ) -> None:
        self.observe, self.layers, self.weights = list(observe), list(layers), weights

    def score_states(self, batch: StepBatch) -> np.ndarray:
        size = self.weights[f"weight{self.layers.index('Linear')}"].shape[1]
        values = check_width(self.name, "inputs", size, gate_inputs(batch, self.observe))
        values = values.astype(np.float64)
        for index, layer in enumerate(self.layers):
            if layer == "Linear":
                values = values @ self.weights[f"weight{index}"].T + self.weights[f"bias{index}"]
            else:
                values = _ACTIVATIONS[layer](values)
        return Softmax(values).probs[:, 0]

    def get_state(self) -> dict[str, Any]:
        return {"observe": self.observe, "layers": self.layers, **self.weights}

    def set_state(self, state: dict[str, Any]) -> None:
        self.weights = dict(state)
        self.observe, self.layers = state["observe"], state["layers"]
        del self.weights["observe"], self.weights["layers"]
