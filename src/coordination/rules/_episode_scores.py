"""Scores that come from the episode's luck or its past, not from the novice."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from coordination._observations import as_vectors, leaves, observation_key
from coordination._streams import Stream
from coordination.rules._episode import Moment
from coordination.rules._scorer import Scorer, States, check_width

_DEFAULT_CELL = 0.1
_CELLS_PER_DEVIATION = 4


class RandomScorer(Scorer):
    """A uniform number, so the threshold is the probability of asking."""

    _kind = name = "random"
    _width = 0

    def _of_moment(self, first_stage: np.ndarray, moment: Moment) -> np.ndarray:
        return moment.luck(Stream.RANDOM_SCORE)[:, 0]

    def _thresholds(
        self, states: States, percentiles: Sequence[float]
    ) -> list[tuple[float | None, float]]:
        return [(percentile, percentile / 100) for percentile in percentiles]


def _has_floats(observation: Any) -> bool:
    return any(np.asarray(leaf).dtype.kind == "f" for leaf in leaves(observation))


class RepeatsScorer(Scorer):
    """Minus the earlier sightings of this observation in the episode.

    Continuous observations never repeat, so those in one cell of a grid count as one.
    """

    _kind = name = "repeats"
    _width = 0
    # A novice that is good at its training levels never loops there, so percentiles say nothing.
    _counts: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)

    def __init__(self, cell: np.ndarray | None = None) -> None:
        self._cell = None if cell is None else np.asarray(cell, dtype=np.float64)
        self._grain = b"default" if self._cell is None else self._cell.tobytes()

    @classmethod
    def fitted(cls, states: States) -> Self:
        """With cells sized to the spread of the pool's observations."""
        if not states.has_observations or not _has_floats(states.observations):
            return cls()
        deviation = as_vectors(states.observations).std(axis=0)
        return cls(np.where(deviation > 1e-9, deviation / _CELLS_PER_DEVIATION, _DEFAULT_CELL))

    def _sightings(self, moment: Moment) -> tuple[Hashable, list[int]]:
        if self._cell is None and not _has_floats(moment.observations[0]):
            return None, moment.sightings()

        def cells() -> list[Hashable]:
            vectors = as_vectors(moment.batch)
            if self._cell is not None:
                check_width(self.name, "observations", len(self._cell), vectors)
            # Adding 0 turns -0 into 0.
            rounded = np.rint(vectors / (_DEFAULT_CELL if self._cell is None else self._cell)) + 0.0
            return [observation_key(row) for row in rounded]

        return self._grain, moment.sightings(self._grain, cells)

    def _of_moment(self, first_stage: np.ndarray, moment: Moment) -> np.ndarray:
        return 1.0 - np.array(self._sightings(moment)[1])

    def _thresholds(
        self, states: States, percentiles: Sequence[float]
    ) -> list[tuple[float | None, float]]:
        return [(None, 0.5 - count) for count in reversed(self._counts)]

    def _stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {} if self._cell is None else {"cell": self._cell}


class StallScorer(RepeatsScorer):
    """Minus the steps since the episode last saw a new observation."""

    _kind = name = "stall"
    _counts = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)

    def _of_moment(self, first_stage: np.ndarray, moment: Moment) -> np.ndarray:
        grain, sightings = self._sightings(moment)
        return np.array(
            [
                0.0 if count == 1 else float(episode.last_novelty[grain] - episode.step)
                for episode, count in zip(moment.episodes, sightings, strict=True)
            ]
        )
