"""Two networks: what the expert would do, and what it is worth to be corrected."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from coordination.learning import _constants as c
from coordination.learning._inputs import Encoder, Inputs, Steps
from coordination.learning._network import Network


@dataclass(frozen=True, eq=False)
class HelpModel:
    """Predicts the expert's action, and so whether it would differ from the proposal.

    Attributes:
        sizes: The options of each choice in an action; empty on a Box.
        action_mean, action_scale: On a Box, these standardise the actions.
        usual_distance: On a Box, the median disagreement where the expert has answered.
        gain: Predicts the return to come if the expert's action is executed, and a number x:
            a disagreeing proposal would lose as much as `prior_gain * (1 + x)` requests cost.
    """

    encoder: Encoder
    imitation: Network
    sizes: np.ndarray
    action_mean: np.ndarray
    action_scale: np.ndarray
    usual_distance: float = 1.0
    gain: Network | None = None
    prior_gain: float = c.PRIOR_GAIN

    @property
    def is_continuous(self) -> bool:
        return not len(self.sizes)

    @classmethod
    def fitted(
        cls,
        earlier: "HelpModel | None",
        encoder: Encoder,
        answers: Steps,
        sizes: np.ndarray,
        hidden_units: int,
        steps: int,
        rng: np.random.Generator,
    ) -> "HelpModel":
        """Imitates `answers`, starting from `earlier`'s weights."""
        inputs = Inputs(answers.inputs, encoder.widths)
        encoded, width = encoder(inputs), answers.actions.shape[1]
        gain, prior_gain = None, earlier.prior_gain if earlier else c.PRIOR_GAIN
        if earlier is None:
            network = Network.new(encoded.shape[1], hidden_units, width, rng)
        else:
            sources = encoder.sources_in(earlier.encoder)
            network = earlier.imitation.rewired(sources)
            if earlier.gain is not None:
                summary = np.arange(len(earlier.imitation.first), len(earlier.gain.first))
                gain = earlier.gain.rewired(np.concatenate([sources, summary]))
        both = np.vstack([answers.actions, inputs.proposals])
        deviation = both.std(axis=0)
        scale = np.where(deviation > 0, deviation, 1)
        model = cls(encoder, network, sizes, both.mean(axis=0), scale, 1.0, gain, prior_gain)
        targets = model._coded(answers.actions)

        def gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return model._predicted(outputs) - targets[rows]

        options: Any = c.IMITATION | {"steps": steps, "sparsity": 1 / len(targets)}
        network = network.trained(encoded, gradient, rng, **options)
        distances = model._against(model._predicted(network(encoded)), inputs.proposals)
        return replace(model, imitation=network, usual_distance=float(np.median(distances)))

    def _coded(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self.action_mean) / self.action_scale if self.is_continuous else actions

    def _predicted(self, outputs: np.ndarray) -> np.ndarray:
        """The expert's mean action, or the probability of each option."""
        if self.is_continuous:
            return outputs
        starts = self.sizes.cumsum() - self.sizes
        highest = np.maximum.reduceat(outputs, starts, axis=1)
        weights = np.exp(outputs - highest.repeat(self.sizes, axis=1))
        return weights / np.add.reduceat(weights, starts, axis=1).repeat(self.sizes, axis=1)

    def _against(self, predicted: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if self.is_continuous:
            return np.sqrt(np.mean((predicted - self._coded(actions)) ** 2, axis=1))
        starts = self.sizes.cumsum() - self.sizes
        return 1 - np.add.reduceat(predicted * actions, starts, axis=1).prod(axis=1)

    def _summary(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The disagreement, and the gain network's inputs."""
        encoded = self.encoder(inputs)
        predicted = self._predicted(self.imitation(encoded))
        disagreement = self._against(predicted, inputs.proposals)
        summary = [
            encoded,
            2 * disagreement,
            2 * self._against(predicted, inputs.expected),
            self._against(self._coded(inputs.expected), inputs.proposals),
            self._coded(inputs.proposals),
            predicted,
        ]
        return disagreement, np.column_stack(summary)

    def disagreement(self, inputs: Inputs) -> np.ndarray:
        """The probability that the expert would act otherwise. On a Box, the distance."""
        predicted = self._predicted(self.imitation(self.encoder(inputs)))
        return self._against(predicted, inputs.proposals).round(c.DECIMALS)

    def disagreement_and_gain(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The gain from asking is counted in requests, at the price that it was learned for."""
        disagreement, summary = self._summary(inputs)
        correction = 1.0 if self.gain is None else 1 + self.gain(summary)[:, 1]
        gains = self.prior_gain * correction * disagreement
        return disagreement.round(c.DECIMALS), gains.round(c.DECIMALS)

    def with_gain(
        self, steps: Steps, price: float, scale: float, sweeps: int, rng: np.random.Generator
    ) -> Self:
        """Fitted Q-iteration for the choice between asking and not, on off-policy lambda-returns.

        The value of asking is U - price, and that of going on alone is U - disagreement x gain.

        Args:
            scale: The size of a return, so that the scale of the rewards does not matter.
        """
        disagreement, summary = self._summary(Inputs(steps.inputs, self.encoder.widths))
        summary = summary.astype(np.float32)
        largest = max(price, float(np.abs(steps.rewards).max()))
        unit = max(scale / c.RETURN_SIZE, largest / c.LARGEST_TARGET) or scale
        # In float32, rewards on another scale give the very same numbers.
        rewards, price = (steps.rewards / unit).astype(np.float32), float(np.float32(price / unit))
        at_stake = self.prior_gain * price * disagreement
        risked = np.where(steps.answered, 0.0, at_stake)
        network = self.gain or Network.new(summary.shape[1], len(self.imitation.last), 2, rng)
        targets = np.zeros(len(rewards))

        def gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
            error = outputs[:, 0] - risked[rows] * (1 + outputs[:, 1]) - targets[rows]
            return np.column_stack([error, -error * risked[rows]])

        for _ in range(sweeps):
            value, correction = network.astype(np.float32)(summary).T
            loss = at_stake * (1 + correction)
            best = value - loss.clip(0, price)
            # For the choice that was made, a target for U less the price, or less the loss.
            predicted = value - np.where(steps.answered, 0.0, loss)
            decay = 1.0 if self.gain is None else c.LAMBDA
            targets[:] = _lambda_returns(rewards, best, predicted, steps.is_last, decay)
            network = network.trained(summary, gradient, rng, **c.GAIN_SWEEP)  # type: ignore[arg-type]
        return replace(self, gain=network)


def growing(schedule: tuple[int, int, int], rows: int) -> int:
    """An amount of training: the least, and one more for so many rows, up to the most."""
    least, rows_for_one, most = schedule
    return min(least + rows // rows_for_one, most)


def _lambda_returns(
    rewards: np.ndarray, best: np.ndarray, predicted: np.ndarray, is_last: np.ndarray, decay: float
) -> np.ndarray:
    """G[t] = r[t] + best[t + 1] + decay x (G[t + 1] - predicted[t + 1]), within each episode."""
    returns = rewards.tolist()
    ahead, goes_on = (best - decay * predicted).tolist(), (~is_last).tolist()
    for row in range(len(returns) - 2, -1, -1):
        if goes_on[row]:
            returns[row] += ahead[row + 1] + decay * returns[row + 1]
    return np.array(returns)
