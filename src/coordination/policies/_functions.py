"""Plain functions as novice and as expert."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coordination._observations import unstack
from coordination.policies._protocol import Context, Prediction


class FunctionPolicy:
    """A function from one observation to logits or, on a Box space, to an action."""

    def __init__(self, function: Callable[[Any], Any], continuous: bool) -> None:
        self.function = function
        self.continuous = continuous

    def predict_batch(self, observations: Any, context: Context) -> Prediction:
        return self.predict_each(unstack(observations))

    def predict_each(self, observations: list[Any]) -> Prediction:
        """Calls the function on the observations exactly as the env gave them."""
        rows = [self._row(self.function(observation)) for observation in observations]
        if len({row.shape for row in rows}) > 1:
            raise ValueError(
                "The novice gave outputs of different lengths. Return one logit for each action, "
                "with -inf for illegal ones."
            )
        return (
            Prediction(mean=np.array(rows))
            if self.continuous
            else Prediction(logits=np.array(rows))
        )

    def _row(self, output: Any) -> np.ndarray:
        if hasattr(output, "detach"):
            output = output.detach().cpu()
        try:
            row = np.asarray(output).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The novice returned {output!r}. Return an array with one logit for each action."
            ) from error
        return row.ravel() if self.continuous or row.shape[:-1] == (1,) else row


class FunctionExpert:
    """A function from one observation to an action."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def act(self, observation: Any, env: Any) -> Any:
        return self.function(observation)
