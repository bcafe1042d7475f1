"""Stock torch layers in NumPy: on small networks torch's overhead is most of a step.

The weights are read at every call, so this follows a model that is still learning. As in
`_inference`, the arithmetic is float64, for the caller to round to float32.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import nn

from coordination.policies._inference import to_numpy


def is_plain(layer: Any) -> bool:
    if type(layer) is nn.LSTM:
        return not layer.bidirectional and not layer.proj_size
    return type(layer) in (nn.Linear, nn.Tanh, nn.ReLU)


def _affine(values: np.ndarray, layer: Any, suffix: str = "") -> np.ndarray:
    weights = layer._parameters  # Module.__getattr__ is slow.
    values = values @ to_numpy(weights["weight" + suffix]).astype(np.float64).T
    if (bias := weights.get("bias" + suffix)) is not None:
        values += to_numpy(bias)
    return values


def through(layers: Iterable[Any], values: np.ndarray) -> np.ndarray:
    for layer in layers:
        if type(layer) is nn.Linear:
            values = _affine(values, layer)
        else:
            values = np.tanh(values) if type(layer) is nn.Tanh else np.maximum(values, 0.0)
    return values


def lstm_step(lstm: Any, values: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """The next memory, shaped `(rows, 2, layers, width)`: outputs first, then cells."""
    after = np.empty_like(memory)
    for depth in range(memory.shape[2]):
        gates = _affine(values, lstm, f"_ih_l{depth}")
        gates += _affine(memory[:, 0, depth], lstm, f"_hh_l{depth}")
        # Torch's order is input, forget, candidate, output. This sigmoid cannot overflow.
        gates = gates.reshape(len(gates), 4, -1)
        opened = 0.5 + 0.5 * np.tanh(0.5 * gates)
        cells = opened[:, 1] * memory[:, 1, depth] + opened[:, 0] * np.tanh(gates[:, 2])
        values = opened[:, 3] * np.tanh(cells)
        after[:, 0, depth], after[:, 1, depth] = values, cells
    return after
