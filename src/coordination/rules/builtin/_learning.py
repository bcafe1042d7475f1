"""`HelpRule.learning()`: a score that learns from the answers that it pays for."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coordination._streams import Stream
from coordination.learning import (
    ALWAYS,
    ARMS,
    NEVER,
    AutoSettings,
    Experience,
    Record,
    Steps,
    action_codes,
    choice_sizes,
)
from coordination.rules._batch import StepBatch
from coordination.rules._learner import Feedback, Job, Learner
from coordination.rules._registry import BuiltinScore
from coordination.rules.builtin._learned import (
    Disagreement,
    Gain,
    inputs_of,
    no_visits,
    visited,
)
from coordination.rules.builtin._visits import Visits

if TYPE_CHECKING:
    from coordination.rules._rule import HelpRule

_GOLDEN_RATIO = 0.6180339887498949
_READS_GAIN = np.array([arm.score == "gain" for arm in ARMS])
_IS_GUARDED = np.array([arm.guarded for arm in ARMS])


class _Memory(NamedTuple):
    visits: Visits
    #: None until the first step has drawn it.
    arm: int | None


class Learning(BuiltinScore):
    """How far the learned risk is under this episode's threshold, so that it asks below 0.

    It is -1 or less where it asks whatever the risk, and 1 in an episode that never asks.
    """

    kind = name = "learning"
    uses_requests = uses_samples = True

    def __init__(self, experience: Experience | None = None) -> None:
        self.experience = experience or Experience(AutoSettings())

    def start(self) -> _Memory:
        return _Memory(no_visits(), None)

    def get_memory(self, memory: _Memory) -> list[Any]:
        return [memory.visits.stored(), memory.arm]

    def set_memory(self, stored: list[Any]) -> _Memory:
        return _Memory(Visits.restored(stored[0]), stored[1])

    def step(self, batch: StepBatch, memories: Sequence[_Memory]) -> tuple[Any, list[_Memory]]:
        experience, model = self.experience, self.experience.model
        visits = visited(batch, [memory.visits for memory in memories])
        arms = self._arms(batch, memories)
        after = list(map(_Memory, visits, arms.tolist()))
        if model is None or (arms <= NEVER).all():
            return np.where(arms == NEVER, 1.0, -1.0), after
        disagreement, gain = model.disagreement_and_gain(inputs_of(batch, visits))
        margins = self._thresholds[arms] - np.where(_READS_GAIN[arms], gain, disagreement)
        stalls = np.array([each.stall for each in visits])
        is_stuck = _IS_GUARDED[arms] & (stalls >= experience.settings.patience)
        explores = self._uniforms(batch, Stream.RANDOM_SCORE) < experience.exploration
        margins = np.where(is_stuck | explores | (arms == ALWAYS), -1.0, margins)
        return np.where(arms == NEVER, 1.0, margins), after

    @cached_property
    def _thresholds(self) -> np.ndarray:
        return np.array([self.experience.threshold(arm) for arm in range(len(ARMS))])

    def _uniforms(self, batch: StepBatch, stream: Stream) -> np.ndarray:
        """They change with the round, so that a seed that comes again is played another way."""
        return (batch.uniforms(stream) + _GOLDEN_RATIO * self.experience.learned_from) % 1

    def _arms(self, batch: StepBatch, memories: Sequence[_Memory]) -> np.ndarray:
        arms = [memory.arm for memory in memories]
        if None not in arms:
            return np.array(arms)
        ends = self.experience.chances.cumsum()
        drawn = np.searchsorted(ends, self._uniforms(batch, Stream.TIES) * ends[-1], side="right")
        return np.array([new if arm is None else arm for arm, new in zip(arms, drawn, strict=True)])

    def describe_threshold(self, threshold: float) -> str:
        experience = self.experience
        if experience.model is None:
            return "at every step at first, and learn from the answers"
        arm = int(experience.chances.argmax())
        if arm <= NEVER:
            favourite = "at every step" if arm == ALWAYS else "at no step"
        else:
            score = (Gain if _READS_GAIN[arm] else Disagreement).of(experience.model)
            favourite = score.describe_threshold(-experience.threshold(arm))
            favourite += ", or in a loop" if _IS_GUARDED[arm] else ""
        return f"as learned from {experience.episodes} episodes: for now mostly {favourite}"

    def describe_request(self, confidence: float) -> str:
        if self.experience.model is None:
            return "the rule has not learned yet, so it asks at every step of its first episodes"
        if confidence == -1:
            return "the rule asks whatever the risk, to go on learning or to leave a loop"
        return "from the answers so far, the rule expects the expert to do better here"

    def learner(self, rule: "HelpRule") -> Learner:
        return _EpisodeLearner(rule, self.experience)

    @cached_property
    def _identity(self) -> Hashable:
        """The stored steps are many, and the rest tells two rules apart as well."""
        if self.experience.recent is None:
            return super()._identity
        return Learning(replace(self.experience, recent=None, answers=None))._identity

    def get_state(self) -> dict[str, Any]:
        return self.experience.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.experience = Experience.from_state(state)


class _Episode(NamedTuple):
    arm: int
    rows: list[tuple[Any, ...]]
    requests: int

    def steps(self) -> Steps:
        is_last = np.arange(len(self.rows)) == len(self.rows) - 1
        return Steps._make([*map(np.array, zip(*self.rows, strict=True)), is_last])


class _EpisodeLearner(Learner):
    """Collects a round's episodes, and then replaces the rule."""

    def __init__(self, rule: "HelpRule", experience: Experience) -> None:
        super().__init__(rule)
        self._experience = experience
        self._finished: dict[int, _Episode] = {}
        self._learned: HelpRule | None = rule

    def room(self) -> int:
        return self._experience.episodes_until_update - len(self._finished)

    def hear(self, feedback: Feedback) -> None:
        batch, visits = feedback.batch, [memory.visits for memory in feedback.memories]
        inputs, actions = inputs_of(batch, visits), batch.actions
        known = self._experience
        inputs = inputs.narrowed(known.widths)
        if known.widths is not None and (known.widths != inputs.widths).any():
            raise ValueError(
                "This rule has learned with a novice or env whose outputs or observations had "
                "other sizes. Begin again with HelpRule.learning()."
            )
        if known.widths is None or known.cost != feedback.cost:
            sizes = choice_sizes(actions)
            self._experience = replace(known, widths=inputs.widths, sizes=sizes, cost=feedback.cost)
        if not known.has_looped and any(each.stall >= known.settings.patience for each in visits):
            self._experience = replace(self._experience, has_looped=True)
        codes = action_codes(actions, feedback.actions, actions.unstack(batch.proposals))
        rewards = feedback.rewards - (feedback.charges - feedback.cost * feedback.asked)
        rows = zip(inputs.rows, codes, feedback.answered.tolist(), rewards.tolist(), strict=True)
        for index, (trail, row) in enumerate(zip(feedback.trails, rows, strict=True)):
            trail.append((feedback.memories[index].arm, bool(feedback.asked[index]), row))

    def finish(self, episode: int, trail: list[Any]) -> None:
        if trail:
            arms, asked, rows = zip(*trail, strict=True)
            self._finished[episode], self._learned = _Episode(arms[0], list(rows), sum(asked)), None

    def due(self) -> Job | None:
        if self.room() > 0:
            return None
        experience, taken = self._so_far(), list(self._finished)
        if not experience.learned_from and not len(experience.record.arms):
            warnings.warn(
                "The learning rule gets no rewards, so it learns where the expert disagrees but "
                "cannot move its threshold. Give each step's reward to commit(reward=).",
                stacklevel=1,
            )

        def put_in_force(updated: Experience) -> None:
            for number in taken:
                del self._finished[number]
            self._experience, self._learned = updated, None
            self.rule = self._rule_with(updated)

        return lambda: partial(put_in_force, experience.updated())

    def _so_far(self) -> Experience:
        # In the order in which they began, so that playing side by side changes nothing.
        episodes = [self._finished[number] for number in sorted(self._finished)]
        steps = [episode.steps() for episode in episodes]
        record = Record(
            arms=np.array([episode.arm for episode in episodes], dtype=np.int64),
            returns=np.array([np.nansum(each.rewards) for each in steps]),
            requests=np.array([float(episode.requests) for episode in episodes]),
            lengths=np.array([float(len(episode.rows)) for episode in episodes]),
        )
        return self._experience.with_episodes(steps, record)

    def _rule_with(self, experience: Experience) -> "HelpRule":
        first, *others = self.rule.conditions
        conditions = [replace(first, score=Learning(experience)), *others]
        return self.rule.from_parts(conditions, self.rule.options)

    def learned(self) -> "HelpRule":
        if self._learned is None:
            self._learned = self._rule_with(self._so_far())
        return self._learned
