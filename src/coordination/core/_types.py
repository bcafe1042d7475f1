"""The values that pass between a coordinator, its expert and its env."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Ending(NamedTuple):
    """How an episode ended. The observation and `info["is_success"]` are None if unknown."""

    terminated: bool
    truncated: bool
    observation: Any = None
    is_success: bool | None = None


class EpisodeStates(NamedTuple):
    """What some episodes remember, whichever rules play them. Each list has one row for each."""

    #: A serial number, and the key from which the episode's random numbers follow.
    numbers: list[int]
    keys: list[int]
    steps: list[int]
    last_actions: list[Any]
    last_requests: list[int]
    novice_states: list[Any]
    #: One for each of the coordinator's scores that has a `step` of its own.
    memories: list[tuple[Any, ...]]

    @property
    def _columns(self) -> Sequence[list[Any]]:
        # Without this type, mypy infers another one from run to run for lists of mixed types.
        return self

    def take(self, rows: Sequence[int]) -> "EpisodeStates":
        return EpisodeStates._make([column[row] for row in rows] for column in self._columns)

    def joined(self, other: "EpisodeStates") -> "EpisodeStates":
        pairs = zip(self._columns, other._columns, strict=True)
        return EpisodeStates._make(a + b for a, b in pairs)
