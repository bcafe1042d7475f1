"""A network with one hidden layer, in NumPy: it must train in milliseconds, and without torch."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

#: The loss's gradient at the outputs, from the outputs and the rows that they belong to.
Gradient = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MOMENTUM, _SECOND_MOMENTUM = 0.9, 0.99


class Network(NamedTuple):
    first: np.ndarray
    first_bias: np.ndarray
    last: np.ndarray
    last_bias: np.ndarray

    @classmethod
    def new(cls, inputs: int, hidden: int, outputs: int, rng: np.random.Generator) -> Self:
        first = rng.standard_normal((inputs, hidden)) / np.sqrt(max(inputs, 1))
        last = 0.1 * rng.standard_normal((hidden, outputs)) / np.sqrt(hidden)
        return cls(first, np.zeros(hidden), last, np.zeros(outputs))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.maximum(inputs @ self.first + self.first_bias, 0) @ self.last + self.last_bias

    def astype(self, dtype: type) -> "Network":
        return Network._make(array.astype(dtype) for array in self)

    def rewired(self, sources: np.ndarray) -> "Network":
        """For other inputs. Each takes the weights of its source, or none if that is -1."""
        padded = np.vstack([self.first, np.zeros_like(self.first_bias)])
        return self._replace(first=padded[sources])

    def trained(
        self,
        inputs: np.ndarray,
        gradient: Gradient,
        rng: np.random.Generator,
        *,
        steps: int,
        batch_size: int,
        rate: float,
        decay: float,
        sparsity: float = 0.0,
        biases: bool = True,
    ) -> "Network":
        """A copy after some steps of AdamW, whose rate falls to 0 over the second half.

        Args:
            sparsity: The weight of a group lasso, which cuts off inputs that explain nothing.
            biases: Whether they are trained too.
        """
        net = self.astype(np.float32)
        means, squares = ([np.zeros_like(array) for array in net] for _ in range(2))
        for step, rows in enumerate(rng.integers(len(inputs), size=(steps, batch_size))):
            batch = inputs[rows]
            hidden = np.maximum(batch @ net.first + net.first_bias, 0)
            error = gradient(hidden @ net.last + net.last_bias, rows).astype(np.float32) / len(rows)
            back = (error @ net.last.T) * (hidden > 0)
            slopes = [batch.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)]
            if not biases:
                slopes[1][:] = slopes[3][:] = 0
            if sparsity:
                norms = np.sqrt(np.einsum("ij,ij->i", net.first, net.first))
                slopes[0] += net.first * (sparsity / (norms[:, None] + 1e-3))
            size = rate * min(1.0, 2 * (1 - step / steps))
            unbiased = (1 - _SECOND_MOMENTUM ** (step + 1)) ** 0.5 / (1 - _MOMENTUM ** (step + 1))
            for array, slope, mean, square in zip(net, slopes, means, squares, strict=True):
                # The tiny terms keep a dead unit's sums off subnormal numbers, which are slow.
                mean += (1 - _MOMENTUM) * (slope - mean + 1e-20)
                square += (1 - _SECOND_MOMENTUM) * (slope * slope - square + 1e-12)
                array *= 1 - size * decay
                array -= size * unbiased * mean / np.sqrt(square)
        # Decisions are made in float64, so that the size of a batch does not sway them.
        return net.astype(np.float64)
