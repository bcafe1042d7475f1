"""`StepBatch`: what a score may look at."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from coordination._checks import unknown_name
from coordination._observations import Observations, as_vectors, copied
from coordination._streams import Stream, uniforms
from coordination.policies import Actions, MultiDiscreteActions, Prediction, Softmaxes
from coordination.scores import Softmax

INPUTS = ("features", "observation", "distribution", "logits")


class History(NamedTuple):
    """Where each row stands in its episode. The last request is -1 until there is one."""

    keys: Sequence[int]
    steps: Sequence[int]
    last_actions: Sequence[Any]
    last_requests: Sequence[int] | None


class StepBatch:
    """One step of several episodes, with one row for each. A `Score` is given one.

    It also has the prediction's `logits`, `mean`, `std`, `features`, `value`, `samples` and
    `confidence` as attributes. Each is None where the novice gives none.

    Args:
        observations: What the novice saw, or None if that was not kept.
        prediction: What the novice made of them.
        actions: Describes the action space, which is `actions.space`.
        proposals: The actions that the novice is about to take, if they have been drawn.
        history: Where each row stands in its episode, if that is known.
        softmaxes: Those of these logits that have been computed already.
    """

    def __init__(
        self,
        observations: Observations | None,
        prediction: Prediction,
        actions: Actions,
        proposals: Sequence[Any] | None = None,
        history: History | None = None,
        softmaxes: Softmaxes | None = None,
    ) -> None:
        self.prediction, self.actions = prediction, actions
        self.logits, self.mean, self.std = prediction.logits, prediction.mean, prediction.std
        self.features, self.value = prediction.features, prediction.value
        self.samples, self.confidence = prediction.samples, prediction.confidence
        self._observations, self._proposals, self._history = observations, proposals, history
        self._softmaxes = {} if softmaxes is None else softmaxes

    def __len__(self) -> int:
        return len(self._seen() if self._proposals is None else self._proposals)

    @property
    def has_observations(self) -> bool:
        """False for a pool that was explored without keeping them."""
        return self._observations is not None

    @property
    def observations(self) -> Any:
        """One array, or a dict or tuple of them. Parts whose size varies are arrays of objects."""
        return self._seen().batch

    @property
    def observation_rows(self) -> Sequence[Any]:
        """The observations one by one."""
        return self._seen().rows

    @property
    def observation_keys(self) -> list[Hashable]:
        """Equal for equal observations."""
        return self._seen().keys

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The softmax of the logits. On a Box, the mean and then the standard deviation."""
        return self.distribution()

    def distribution(self) -> np.ndarray:
        """Compute `probabilities` afresh.

        Returns:
            An array that you may edit.
        """
        return self.actions.distribution(self.prediction, self._softmaxes)

    @cached_property
    def proposals(self) -> np.ndarray:
        """The actions that the novice is about to take."""
        self._past()
        assert self._proposals is not None
        return self.actions.stack(self._proposals)

    @property
    def steps(self) -> np.ndarray:
        """The step's number in its episode, from 0."""
        return np.array(self._past().steps)

    @property
    def last_actions(self) -> Sequence[Any]:
        """The action executed at the step before, whoever chose it; None at the first step."""
        return self._past().last_actions

    @property
    def steps_since_request(self) -> np.ndarray:
        """1 just after a request. Before the first, the episode's start counts as one."""
        last_requests = self._past().last_requests
        if last_requests is None:
            raise ValueError(
                "A score that reads steps_since_request must set uses_requests = True."
            )
        return self.steps - last_requests

    def uniforms(self, stream: Stream = Stream.RANDOM_SCORE) -> np.ndarray:
        """Draw random numbers that follow from each episode's seed and step.

        Args:
            stream: Different streams give independent numbers.

        Returns:
            One number a row, between 0 and 1.
        """
        past = self._past()
        return uniforms(past.keys, past.steps, stream)[:, 0]

    def vectors(self, on: str) -> np.ndarray:
        """Flatten one kind of input.

        Args:
            on: "features", "observation", "distribution" or "logits".

        Returns:
            One float64 row a step.
        """
        if check_input(on) == "observation":
            return as_vectors(self.observations)
        if on == "distribution":
            return self.distribution()
        values = getattr(self, on)
        if values is None:
            raise ValueError(
                f"This score reads the novice's {on}, and this novice gives none. Score the "
                "'observation' or the 'distribution' instead, as in 'knn:observation'."
            )
        return values.reshape(len(values), -1).astype(np.float64)

    def softmaxes(self, temperature: float = 1.0) -> list[Softmax]:
        """Turn the logits of discrete actions into distributions.

        Args:
            temperature: Divides the logits.

        Returns:
            One for each independent choice that an action is made of.
        """
        assert isinstance(self.actions, MultiDiscreteActions)
        return self.actions.softmaxes(self.prediction, temperature, self._softmaxes)

    def take(self, rows: Sequence[int]) -> "StepBatch":
        """Select some rows.

        Args:
            rows: Their places in this batch.

        Returns:
            A batch of those alone.
        """

        def part(column: Any) -> Any:
            return None if column is None else [column[row] for row in rows]

        arrays: Any = {name: array[rows] for name, array in self.prediction.arrays().items()}
        return StepBatch(
            None if self._observations is None else self._observations.take(rows),
            Prediction(**arrays, squashed=self.prediction.squashed),
            self.actions,
            part(self._proposals),
            None if self._history is None else History(*map(part, self._history)),
        )

    def copy(self) -> "StepBatch":
        """Copy the observations and the prediction.

        Returns:
            A batch whose arrays may be edited.
        """
        arrays: Any = {name: array.copy() for name, array in self.prediction.arrays().items()}
        seen = self._observations
        return StepBatch(
            None if seen is None else Observations([copied(row) for row in seen.rows], seen.space),
            Prediction(**arrays, squashed=self.prediction.squashed),
            self.actions,
            self._proposals,
            self._history,
        )

    def _seen(self) -> Observations:
        if self._observations is None:
            raise ValueError(
                "This score reads observations, and the pool has none. "
                "Explore with keep_observations=True."
            )
        return self._observations

    def _past(self) -> History:
        if self._history is None:
            raise ValueError(
                "score_states() sees the state alone, so that its result can be cached. Define "
                "step() to read proposals, step numbers or random numbers."
            )
        return self._history


def check_input(on: str) -> str:
    if on not in INPUTS:
        raise ValueError(unknown_name("score input", on, INPUTS))
    return on


def check_width(name: str, on: str, fitted: int, vectors: np.ndarray) -> np.ndarray:
    if vectors.shape[1] != fitted:
        raise ValueError(
            f"The score {name!r} was fitted on {on} of size {fitted}, but gets size "
            f"{vectors.shape[1]}. Calibrate again with this novice and env."
        )
    return vectors
