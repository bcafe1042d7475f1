"""Backward induction over a table of states, where the only choice is whether to ask."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from coordination._prices import Prices


@dataclass(frozen=True)
class Problem:
    """One table of states, with both agents.

    Attributes:
        novice, expert: Action probabilities, `(actions, states)`. The expert's are all 0 where it
            leaves the step to the novice.
        named_prices: What the expert charges in each state; NaN where it names no price.
    """

    backup: Any
    reward_scales: np.ndarray
    noise: float
    novice: np.ndarray
    expert: np.ndarray
    named_prices: np.ndarray

    def steps(self, prices: Prices) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """From the last step to the first, the best return onward, before this step's switch.

        Yields:
            The return of executing each proposal, `(actions, states)`, and that of asking.
        """
        switch_cost, cost = prices.switch_cost, np.nan_to_num(self.named_prices, nan=prices.cost)
        # A request that the expert declines changes nothing, so the best rule never makes one.
        cost[~self.expert.any(axis=0)] = np.inf
        after_novice = after_expert = np.zeros(self.novice.shape[1])
        for scale in self.reward_scales[::-1]:
            keep = self._action_values(after_novice, scale)
            advised = self._action_values(after_expert, scale) if switch_cost else keep
            ask = np.einsum("as,as->s", self.expert, advised) - cost
            yield keep, ask
            after_novice = self._best(keep, ask - switch_cost)
            if switch_cost:
                after_expert = self._best(keep - switch_cost, ask)

    def returns(self, prices: Prices) -> np.ndarray:
        """The best return from each state. The first step of an episode is no switch."""
        for first_step in self.steps(prices):  # noqa: B007
            pass
        return self._best(*first_step)

    def _action_values(self, values: np.ndarray, scale: float) -> np.ndarray:
        exact = (self.backup @ np.append(values, scale)).reshape(self.novice.shape)
        if self.noise:
            uniform = exact.mean(axis=0)
            exact *= 1 - self.noise
            exact += self.noise * uniform
        return exact

    def _best(self, keep: np.ndarray, ask: np.ndarray) -> np.ndarray:
        """The rule sees the proposal, so it takes the better of the two for each."""
        return np.einsum("as,as->s", self.novice, np.maximum(keep, ask))
