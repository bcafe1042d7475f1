"""What a correction is worth. Not every disagreement matters, and the returns show which do.

Asking is worth `U - price`, where U is the return to come if the expert's action is executed. Going
on alone is worth `U - gain`, and the gain is `disagreement * 4 * (1 + x)` requests. One network
gives U and x, so until the returns say otherwise a correction is worth four requests. It is trained
by fitted Q-iteration, with the lambda-returns of Harutyunyan, Bellemare, Stepleton and Munos,
"Q(lambda) with Off-Policy Corrections", 2016, whose traces are shortened as in Retrace.
"""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from coordination.learning._encoder import Encoder, FlatInputs
from coordination.learning._network import Network
from coordination.learning._state import part, under
from coordination.learning.expert_model import Inputs

# Saved rules act by these two numbers. Rounding keeps the size of a batch from moving a gain across
# a threshold.
_FIRST_GAIN, _DECIMALS = 4.0, 9
# Returns look some seven steps ahead before they trust the network.
_LAMBDA = 0.85
# They trust it sooner after a step that it thinks lost more than so many requests. Whole
# corrections would add up the network's errors over those steps, and each sweep overshoot.
_LARGEST_CORRECTION = 2
# The network's first weights suit returns of about the first size. No reward or price is larger
# than the second, or float32 would overflow.
_RETURN_SIZE, _LARGEST_TARGET = 4, 100
_HIDDEN_UNITS = 64
# The rate is high and the decay strong, because the sweeps are short.
_SWEEP: Any = {"steps": 50, "batch_size": 256, "rate": 3e-3, "decay": 0.3}
# A fit has the first number of sweeps, one more for so many steps, and at most the last.
_FEWEST_SWEEPS, _STEPS_FOR_A_SWEEP, _MOST_SWEEPS = 3, 4000, 8
# It waits until the episodes have grown by this factor, so all fits cost a few times the last one.
# From some number on, the pace is steady.
_GROWTH, _LONGEST_WAIT = 1.3, 256
# The steps that are kept stay under both, which is about 50 MB.
_MOST_STEPS, _MOST_NUMBERS = 50_000, 12_000_000


def gain_inputs(
    seen: Inputs, proposals: np.ndarray, disagreement: np.ndarray, steps: Any, loops: Any
) -> FlatInputs:
    """`loops` has each row's steps without a new observation, and its earlier visits.

    Of a picture it gets the thumbnail. The whole, and the past, reach it by the disagreement.
    """
    context = np.column_stack([proposals, disagreement, steps, np.log1p(steps), np.log1p(loops)])
    parts = [proposals[:, :0], seen.expected, context, seen.features, seen.entries]
    rows = np.concatenate(parts, axis=1, dtype=np.float32)
    return FlatInputs(rows, np.array([each.shape[1] for each in parts]))


class Transitions(NamedTuple):
    """Steps that were played, one row each, in the order of their episodes."""

    inputs: FlatInputs
    disagreement: np.ndarray
    answered: np.ndarray
    #: Without the usual cost of a request, but with any other charge.
    rewards: np.ndarray
    is_last: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Transitions"], rows: slice = slice(None)) -> Self:
        columns = zip(*((each.inputs.rows, *each[1:]) for each in parts), strict=True)
        entries, *others = (np.concatenate(column)[rows] for column in columns)
        return cls(FlatInputs(entries, parts[0].inputs.widths), *others)


class GainModel(NamedTuple):
    encoder: Encoder
    network: Network

    def __call__(self, inputs: FlatInputs, disagreement: np.ndarray) -> np.ndarray:
        """The return that is lost by not asking, in requests at the price that it learned for."""
        correction = 1 + self.network(self.encoder(inputs))[:, 1]
        return (_FIRST_GAIN * correction * disagreement).round(_DECIMALS)

    @classmethod
    def fitted(
        cls,
        earlier: "GainModel | None",
        steps: Transitions,
        price: float,
        scale: float,
    ) -> Self:
        """`scale` is the size of a return, so that the scale of the rewards does not matter."""
        encoder, rng = Encoder.fitted(steps.inputs), np.random.default_rng(len(steps.rewards))
        encoded = encoder(steps.inputs)
        if earlier is None:
            network = Network.new(encoded.shape[1], _HIDDEN_UNITS, 2, rng)
        else:
            network = earlier.network.rewired(encoder.sources_in(earlier.encoder))
        largest = max(price, float(np.abs(steps.rewards).max()))
        unit = max(scale / _RETURN_SIZE, largest / _LARGEST_TARGET) or 1.0
        # In float32, rewards on another scale give the very same numbers.
        rewards, price = (steps.rewards / unit).astype(np.float32), float(np.float32(price / unit))
        at_stake = _FIRST_GAIN * price * steps.disagreement
        risked, targets = np.where(steps.answered, 0.0, at_stake), np.zeros(len(rewards))

        def gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
            error = outputs[:, 0] - risked[rows] * (1 + outputs[:, 1]) - targets[rows]
            return np.column_stack([error, -error * risked[rows]])

        for _ in range(min(_FEWEST_SWEEPS + len(rewards) // _STEPS_FOR_A_SWEEP, _MOST_SWEEPS)):
            value, correction = network.astype(np.float32)(encoded).T
            gain = (at_stake * (1 + correction)).clip(0)
            lost = np.where(steps.answered, 0.0, gain)
            trace = _LAMBDA / np.maximum(lost / (_LARGEST_CORRECTION * price or 1), 1)
            best = value - gain.clip(max=price)
            targets[:] = lambda_returns(rewards, best, value - lost, steps.is_last, trace)
            network = network.trained(encoded, gradient, rng, **_SWEEP)
        return cls(encoder, network)

    def get_state(self) -> dict[str, Any]:
        return under("encoder", self.encoder._asdict()) | under("network", self.network._asdict())

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(Encoder(**part("encoder", state)), Network(**part("network", state)))


class Gains(NamedTuple):
    """The gain network, if there is one yet, and the steps that it learns from.

    Attributes:
        episodes: How many there have been, and `fitted_at` how many when it was last fitted.
        trials: How many of them asked by the gain.
    """

    model: GainModel | None = None
    steps: tuple[Transitions, ...] = ()
    episodes: int = 0
    fitted_at: int = 0
    trials: int = 0

    def __call__(self, inputs: FlatInputs, disagreement: np.ndarray) -> np.ndarray:
        if self.model is None:
            return _FIRST_GAIN * disagreement
        return self.model(inputs, disagreement)

    def after(self, segments: Sequence[Transitions]) -> "Gains":
        more = self._replace(steps=(*self.steps, *segments), episodes=self.episodes + len(segments))
        # Where the returns never allow a fit, the steps must not pile up.
        is_full = more.steps and more._count > 2 * more._most
        return more._replace(steps=(more._latest(),)) if is_full else more

    @property
    def _count(self) -> int:
        return sum(len(each.rewards) for each in self.steps)

    @property
    def _most(self) -> int:
        return min(_MOST_STEPS, _MOST_NUMBERS // self.steps[0].inputs.rows.shape[1])

    def _latest(self) -> Transitions:
        return Transitions.joined(self.steps, slice(-self._most, None))

    @property
    def is_due(self) -> bool:
        return self.episodes > min(_GROWTH * self.fitted_at, self.fitted_at + _LONGEST_WAIT)

    def held(self) -> "Gains":
        """It is not fitted again."""
        return self._replace(fitted_at=sys.maxsize)

    def refitted(self, price: float, scale: float) -> "Gains":
        steps = self._latest()
        model = GainModel.fitted(self.model, steps, price, scale)
        return self._replace(model=model, steps=(steps,), fitted_at=self.episodes)

    def get_state(self) -> dict[str, Any]:
        state = {} if self.model is None else under("model", self.model.get_state())
        if self.steps:
            steps = Transitions.joined(self.steps)
            columns = steps._asdict() | {"inputs": steps.inputs.rows, "widths": steps.inputs.widths}
            state |= under("steps", columns)
        return state | {name: getattr(self, name) for name in self._fields[2:]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model, steps = part("model", state), part("steps", state)
        if steps:
            steps["inputs"] = FlatInputs(steps["inputs"], steps.pop("widths"))
        return cls(
            GainModel.from_state(model) if model else None,
            (Transitions(**steps),) if steps else (),
            *(state[name] for name in cls._fields[2:]),
        )


def lambda_returns(
    rewards: np.ndarray, best: np.ndarray, taken: np.ndarray, is_last: np.ndarray, decay: Any
) -> np.ndarray:
    """G[t] = r[t] + best[t + 1] + decay[t + 1] * (G[t + 1] - taken[t + 1]), within episodes."""
    returns, decays = rewards.tolist(), np.broadcast_to(decay, len(rewards)).tolist()
    ahead, goes_on = (best - decay * taken).tolist(), (~is_last).tolist()
    for row in range(len(returns) - 2, -1, -1):
        if goes_on[row]:
            returns[row] += ahead[row + 1] + decays[row + 1] * returns[row + 1]
    return np.array(returns)
