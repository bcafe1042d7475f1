"""Collecting committed steps."""

from collections.abc import Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from coordination._observations import concatenate, copied, take
from coordination.core._episodes import Episodes, column_of
from coordination.rules import Ending, Feedback


class Recorder(Protocol):
    def hear(self, feedback: Feedback) -> None: ...


class EpisodeRecorder:
    """Collects committed steps for `Episodes`."""

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, keep_observations: bool = True
    ) -> None:
        self._observation_space, self._action_space = observation_space, action_space
        self._keep_observations = keep_observations
        self._starts: dict[int, tuple[int | None, int]] = {}
        self._endings: dict[int, Ending] = {}
        self._parts: list[dict[str, Any]] = []
        self._squashed = False

    def hear(self, feedback: Feedback) -> None:
        for number, seed, key in zip(feedback.episodes, feedback.seeds, feedback.keys, strict=True):
            self._starts[number] = None if seed is None else int(seed), key
        batch = feedback.batch
        # Copies, because a policy may use its output buffers again.
        part = {column_of(name): array.copy() for name, array in batch.prediction.arrays().items()}
        part |= {
            "proposals": batch.proposals,
            "actions": batch.actions.stack(feedback.actions),
            "asked": feedback.asked,
            "answered": feedback.answered,
            "rewards": feedback.rewards,
            "costs": feedback.charges,
            "confidence": feedback.confidences[:, 0],
            "episode": np.array(feedback.episodes),
            "steps": batch.steps,
        }
        if self._keep_observations:
            part["observations"] = batch.observations
        self._parts.append(part)
        self._squashed = bool(batch.prediction.squashed)
        for row, ending in feedback.endings.items():
            observation = copied(ending.observation) if self._keep_observations else None
            self._endings[feedback.episodes[row]] = ending._replace(observation=observation)

    def _rows(self) -> dict[str, Any]:
        if not self._parts:
            kinds = {"asked": bool, "answered": bool, "episode": int, "steps": int}
            names = (*kinds, "proposals", "actions", "rewards", "costs", "confidence")
            return {name: np.zeros(0, kinds.get(name, float)) for name in names}
        # A novice that was replaced on the way may have given other arrays.
        shared = set.intersection(*(set(part) for part in self._parts))
        for name in shared & {"features", "samples"}:
            if len({part[name].shape[1:] for part in self._parts}) > 1:
                shared.remove(name)
        self._parts = [concatenate([{name: part[name] for name in shared} for part in self._parts])]
        return self._parts[0]

    def split(self, count: int, deterministic: bool) -> list[Episodes]:
        """The episodes in `count` equal groups, in the order in which they began."""
        groups = np.array(sorted(self._starts)).reshape(count, -1)
        return [self.episodes(deterministic, numbers) for numbers in groups]

    def episodes(self, deterministic: bool, numbers: Sequence[int] | None = None) -> Episodes:
        """The steps so far, of all episodes or of those with these numbers."""
        rows = self._rows()
        order = np.lexsort((rows["steps"], rows["episode"]))
        if numbers is not None:
            order = order[np.isin(rows["episode"][order], numbers)]
        rows = {"observations": None} | take(rows, order)
        present, rows["episode"] = np.unique(rows["episode"], return_inverse=True)
        endings = [self._endings.get(number, Ending(False, False)) for number in present.tolist()]
        starts = [self._starts[number] for number in present.tolist()]
        is_last = np.diff(rows["episode"], append=-1) != 0
        for name in ("terminated", "truncated"):
            rows[name] = is_last.copy()
            rows[name][is_last] = [getattr(ending, name) for ending in endings]
        returns = np.bincount(rows["episode"], rows["rewards"])
        successes = [
            total > 0 if ending.is_success is None else ending.is_success
            for total, ending in zip(returns, endings, strict=True)
        ]
        return Episodes(
            **rows,
            seeds=[seed for seed, _ in starts],
            keys=[key for _, key in starts],
            successes=np.array(successes, dtype=bool),
            final_observations=[ending.observation for ending in endings],
            observation_space=self._observation_space,
            action_space=self._action_space,
            deterministic=deterministic,
            squashed=self._squashed,
        )
