"""Plain functions as novice and as expert."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coordination._observations import unstack
from coordination.policies._protocol import Context, Prediction, Proposal


class FunctionPolicy:
    """A function from one observation to logits, a `Proposal` or, on a Box space, an action."""

    def __init__(self, function: Callable[[Any], Any], continuous: bool) -> None:
        self.function = function
        self.continuous = continuous

    def predict_batch(self, observations: Any, context: Context) -> Prediction:
        return self.predict_each(unstack(observations))

    def predict_each(self, observations: list[Any], has_logits: bool = True) -> Prediction:
        """Where the action space has no logits, any pair is a `Proposal`."""
        outputs = list(map(self.function, observations))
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
