"""A policy at work on a batch of episodes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from coordination._observations import stack
from coordination.policies._actions import Actions
from coordination.policies._functions import FunctionPolicy
from coordination.policies._memo import Memo
from coordination.policies._protocol import PREDICTION_ARRAYS, Context, Policy, Prediction, trait


def predict(policy: Policy, observations: list[Any], context: Context) -> Prediction:
    if isinstance(policy, FunctionPolicy):
        return policy.predict_each(observations)
    prediction = policy.predict_batch(stack(observations), context)
    if not isinstance(prediction, Prediction):
        raise TypeError(
            f"predict_batch() returned a {type(prediction).__name__}. "
            "Return coordination.policies.Prediction(logits=...)."
        )
    for name in PREDICTION_ARRAYS:
        if (value := getattr(prediction, name)) is not None:
            array = np.asarray(value)
            if array.shape[:1] != (len(observations),):
                raise ValueError(
                    f"Prediction.{name} has shape {array.shape} for {len(observations)} "
                    "observations. Give one row for each."
                )
            setattr(prediction, name, array)
    return prediction


class Actor:
    """Turns observations into a table with one row each.

    A row is what `annotate` computes from the prediction, then the parameters of the action.
    """

    def __init__(
        self,
        policy: Policy,
        actions: Actions,
        *,
        deterministic: bool | None = None,
        temperature: float = 1.0,
        remember: bool = False,
        annotate: Callable[[list[Any], Prediction], list[np.ndarray]] | None = None,
        wants_value: bool = False,
        wants_samples: bool = False,
    ) -> None:
        self.policy = policy
        self.deterministic = (
            trait(policy, "deterministic") if deterministic is None else deterministic
        )
        self.has_memory = trait(policy, "has_memory")
        self.needs_masks = trait(policy, "needs_action_masks")
        self._actions = actions
        self._temperature = temperature
        self._annotate = annotate
        self._wants = {"wants_value": wants_value, "wants_samples": wants_samples}
        self._memo = Memo() if remember and not (self.has_memory or self.needs_masks) else None

    def table(
        self,
        observations: list[Any],
        states: Sequence[Any],
        masks: np.ndarray | None,
        keys: Callable[[], Sequence[Hashable]],
    ) -> tuple[np.ndarray, Prediction | None]:
        """The table, and the prediction unless the table came from the memo."""
        if self._memo is None or not self._memo.pays:
            return self._computed(observations, states, masks)

        def compute(rows: list[int]) -> np.ndarray:
            return self._computed([observations[row] for row in rows], [None] * len(rows), None)[0]

        return self._memo.rows(keys(), compute), None

    def _computed(
        self, observations: list[Any], states: Sequence[Any], masks: np.ndarray | None
    ) -> tuple[np.ndarray, Prediction]:
        context = Context(states=states, action_masks=masks, **self._wants)
        prediction = predict(self.policy, observations, context)
        if (prediction.states is not None) != self.has_memory:
            raise ValueError(
                "A policy gives Prediction.states exactly when it sets has_memory = True. "
                "Do both or neither."
            )
        table = self._actions.parameters(prediction, self._temperature, self.deterministic)
        if self._annotate is not None:
            table = np.concatenate([*self._annotate(observations, prediction), table], axis=1)
        return table, prediction
