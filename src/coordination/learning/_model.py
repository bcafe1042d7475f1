"""Two networks: what the expert would do, and what it is worth to be corrected."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from coordination.learning._inputs import Encoder, Inputs, Steps
from coordination.learning._network import Network

# Until the returns say otherwise, a correction is worth this many requests.
_PRIOR_GAIN = 4.0
_LAMBDA = 0.85
_DECIMALS = 9


@dataclass(frozen=True, eq=False)
class HelpModel:
    """Predicts the expert's action, and so whether it would differ from the proposal.

    Attributes:
        sizes: The options of each choice in an action; empty on a Box.
        action_mean, action_scale: On a Box, these standardise the actions.
        usual_distance: On a Box, the median disagreement where the expert has answered.
        gain: Predicts the return to come if the expert's action is executed, and how much of it
            a disagreeing proposal would lose.
    """

    encoder: Encoder
    imitation: Network
    sizes: np.ndarray
    action_mean: np.ndarray
    action_scale: np.ndarray
    usual_distance: float = 1.0
    gain: Network | None = None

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
        gain = None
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
        model = cls(encoder, network, sizes, both.mean(axis=0), scale, gain=gain)
        targets = model._coded(answers.actions)

        def gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return model._predicted(outputs) - targets[rows]

        options = {"batch_size": 128, "rate": 5e-3, "decay": 0.1, "sparsity": 1 / len(targets)}
        network = network.trained(encoded, gradient, rng, steps=steps, **options)  # type: ignore[arg-type]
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
        return self._against(predicted, inputs.proposals).round(_DECIMALS)

    def disagreement_and_gain(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The gain from asking is counted in requests, at the price that it was learned for."""
        disagreement, summary = self._summary(inputs)
        correction = 1.0 if self.gain is None else 1 + self.gain(summary)[:, 1]
        gains = _PRIOR_GAIN * correction * disagreement
        return disagreement.round(_DECIMALS), gains.round(_DECIMALS)

    def with_gain(
        self, steps: Steps, price: float, unit: float, sweeps: int, rng: np.random.Generator
    ) -> Self:
        """Fitted Q-iteration for the choice between asking and not, on off-policy lambda-returns.

        The value of asking is U - price, and that of going on alone is U - disagreement x gain.

        Args:
            unit: The size of a return, so that the scale of the rewards does not matter.
        """
        disagreement, summary = self._summary(Inputs(steps.inputs, self.encoder.widths))
        summary = summary.astype(np.float32)
        # In float32, rewards on another scale give the very same numbers.
        rewards, price = (steps.rewards / unit).astype(np.float32), float(np.float32(price / unit))
        at_stake = _PRIOR_GAIN * price * disagreement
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
            decay = 1.0 if self.gain is None else _LAMBDA
            targets[:] = _lambda_returns(rewards, best, predicted, steps.is_last, decay)
            network = network.trained(
                summary, gradient, rng, steps=50, batch_size=256, rate=3e-3, decay=0.3
            )
        return replace(self, gain=network)

    def get_state(self) -> dict[str, Any]:
        """As arrays and numbers, for a rule file."""
        state: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Encoder | Network):
                state |= {f"{name}.{field}": array for field, array in value._asdict().items()}
            elif value is not None:
                state[name] = value
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        def part(kind: Any, name: str) -> Any:
            return kind._make(state[f"{name}.{field}"] for field in kind._fields)

        return cls(
            encoder=part(Encoder, "encoder"),
            imitation=part(Network, "imitation"),
            sizes=state["sizes"],
            action_mean=state["action_mean"],
            action_scale=state["action_scale"],
            usual_distance=state["usual_distance"],
            gain=part(Network, "gain") if "gain.first" in state else None,
        )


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
