"""What an apprentice's network says of the expert's action, for choices and for a Box.

Both start from what the novice does on average, so an untrained network agrees with the novice.
Saved apprentices act by the numbers in this file, so a change to them needs a new format version.
"""

from typing import NamedTuple

import numpy as np

# On a Box: the modes of the mixture, and how far apart two actions may be and still count as the
# same, in standard deviations of the actions.
_MODES = 3
_TOLERANCE = 0.4
# An answer two tolerances away from every mode is put down to chance.
_BACKGROUND = float(np.exp(-2))


class Choices(NamedTuple):
    """One softmax for each choice in an action. `sizes` are their numbers of options."""

    sizes: np.ndarray

    @property
    def outputs(self) -> int:
        return int(self.sizes.sum())

    def _each(self, operation: np.ufunc, values: np.ndarray, spread: bool = True) -> np.ndarray:
        """One result for each choice, which `spread` gives to each of its options."""
        if len(self.sizes) == 1:
            return operation.reduce(values, axis=1, keepdims=True)
        results = operation.reduceat(values, self.sizes.cumsum() - self.sizes, axis=1)
        return results.repeat(self.sizes, axis=1) if spread else results

    def normalised(self, weights: np.ndarray) -> np.ndarray:
        return weights / self._each(np.add, weights)

    def belief(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The probability of each option. The novice's count for little, since it may be wrong."""
        logits = outputs + 0.5 * np.log(expected + 0.05)
        return self.normalised(np.exp(np.maximum(logits - self._each(np.maximum, logits), -30)))

    def gradient(self, outputs: np.ndarray, expected: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.belief(outputs, expected) - codes

    def best(self, belief: np.ndarray) -> np.ndarray:
        """The likeliest options, one-hot."""
        return self.normalised(1.0 * (belief == self._each(np.maximum, belief)))

    def likeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The chance that actions drawn from the two are equal."""
        return np.multiply.reduce(self._each(np.add, first * second, spread=False), axis=1)

    def agreement(self, belief: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.likeness(belief, actions)


class Modes(NamedTuple):
    """A mixture of Gaussians of one width, so that two good answers are not averaged to a bad one.

    The first mode is an offset from the novice's action. `centre` and `scale` standardise actions.
    """

    centre: np.ndarray
    scale: np.ndarray

    @property
    def outputs(self) -> int:
        return _MODES * len(self.scale) + _MODES + 1

    def belief(self, outputs: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights, of which the last is the background's, and `(rows, modes, entries)`."""
        logits = outputs[:, : _MODES + 1]
        weights = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
        means = outputs[:, _MODES + 1 :].reshape(len(outputs), _MODES, -1).copy()
        means[:, 0] += (expected - self.centre) / self.scale
        means[:, 1:] += np.linspace(-0.5, 0.5, _MODES - 1)[:, None]
        return weights / weights.sum(axis=1, keepdims=True), self.centre + self.scale * means

    def _distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (((first - second) / self.scale) ** 2).mean(axis=-1) / (2 * _TOLERANCE**2)

    def gradient(self, outputs: np.ndarray, expected: np.ndarray, codes: np.ndarray) -> np.ndarray:
        weights, means = self.belief(outputs, expected)
        distances = self._distances(means, codes[:, None])
        shares = weights * np.column_stack([np.exp(-distances), np.full(len(codes), _BACKGROUND)])
        shares /= shares.sum(axis=1, keepdims=True)
        # The nearest mode moves to each answer, also one that is far off or has little weight.
        nearest = distances.min(axis=1, keepdims=True)
        pulls = (weights[:, :-1] + 0.05) * np.exp(np.maximum(nearest - distances, -30))
        pulls /= pulls.sum(axis=1, keepdims=True) * _TOLERANCE**2 * np.sqrt(len(self.scale))
        errors = pulls[..., None] * ((means - codes[:, None]) / self.scale).clip(-1, 1)
        return np.column_stack([weights - shares, errors.reshape(len(codes), -1)])

    def best(self, belief: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """The average of the modes around the one that has most weight near it."""
        weights, means = belief
        near = weights[:, None, :-1] * np.exp(-self._distances(means[:, None], means[:, :, None]))
        shares = near[np.arange(len(near)), near.sum(axis=2).argmax(axis=1)]
        return (shares[..., None] * means).sum(axis=1) / shares.sum(axis=1, keepdims=True)

    def likeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """1 for equal actions, and near 0 for those a few tolerances apart."""
        return np.exp(-self._distances(first, second))

    def agreement(self, belief: tuple[np.ndarray, np.ndarray], actions: np.ndarray) -> np.ndarray:
        weights, means = belief
        return (weights[:, :-1] * self.likeness(means, actions[:, None])).sum(axis=1)
