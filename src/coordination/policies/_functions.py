"""Plain functions as novice and as expert."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from coordination._async import awaited, on_loop
from coordination._observations import unstack
from coordination.policies._protocol import Context, Prediction, Proposal


class FunctionPolicy:
    """A function from one observation to logits, a `Proposal` or, on a Box space, an action.

    Args:
        shared: For a callable object with a memory, the parts of it that are never copied. Each
            episode then has a copy of its own as its state, which starts with `reset()`.
    """

    def __init__(self, function: Any, continuous: bool, shared: list[Any] | None = None) -> None:
        self.function, self.continuous, self._shared = function, continuous, shared
        self.has_memory = shared is not None

    def after(self, state: Any) -> Any:
        """A copy to call for the next step. Episodes may share `state`, so it must not change."""
        kept = {id(each): each for each in self._shared or ()}
        own = copy.deepcopy(self.function if state is None else state, kept)
        if state is None:
            _results([own.reset()])
        return own

    def predict_batch(self, observations: Any, context: Context) -> Prediction:
        return self.predict_each(unstack(observations), context)

    def predict_each(
        self, observations: list[Any], context: Context, has_logits: bool = True
    ) -> Prediction:
        """Where the action space has no logits, any pair is a `Proposal`."""
        if not self.has_memory:
            return self._prediction(list(map(self.function, observations)), has_logits)
        states = list(map(self.after, context.states))
        outputs = [own(each) for own, each in zip(states, observations, strict=True)]
        return replace(self._prediction(outputs, has_logits), states=states)

    def _prediction(self, outputs: list[Any], has_logits: bool) -> Prediction:
        outputs = _results(outputs)
        if not has_logits or isinstance(outputs[0], Proposal):
            return _proposals(outputs)
        rows = list(map(self._row, outputs))
        try:
            batch = np.array(rows)
        except ValueError:
            raise ValueError(
                "The novice gave outputs of different lengths. Return one logit for each action, "
                "with -inf for illegal ones."
            ) from None
        return Prediction(mean=batch) if self.continuous else Prediction(logits=batch)

    def _row(self, output: Any) -> np.ndarray:
        if hasattr(output, "detach"):
            output = output.detach().cpu()
        try:
            row = np.asarray(output, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The novice returned {output!r}. Return an array with one logit for each action, "
                "or Proposal(action, confidence)."
            ) from error
        return row.ravel() if self.continuous or row.shape[:-1] == (1,) else row


def _results(outputs: list[Any]) -> list[Any]:
    """Those of an `async` function are awaited side by side. An error cancels the others."""
    if not any(hasattr(output, "__await__") for output in outputs):
        return outputs
    futures = [on_loop(partial(awaited, output)) for output in outputs]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def _proposals(outputs: list[Any]) -> Prediction:
    for output in outputs:
        if not isinstance(output, tuple) or len(output) != 2 or np.ndim(output[1]):
            raise ValueError(
                f"The novice returned {output!r}. For this action space, or once it has done so, "
                "it must return Proposal(action, confidence)."
            )
    actions, confidences = zip(*outputs, strict=True)
    return Prediction(actions=actions, confidence=np.array(confidences, dtype=np.float64))


class FunctionExpert:
    """A function from one observation to an action."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def act(self, observation: Any, env: Any) -> Any:
        return self.function(observation)
