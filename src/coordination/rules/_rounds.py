"""How `HelpRule.learning()` learns: a new rule takes its place after each round of episodes."""

import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from coordination.learning import (
    Experience,
    Steps,
    Stretch,
    action_codes,
    choice_sizes,
    constants,
    record_of,
)
from coordination.rules._learner import Feedback, Job, Learner
from coordination.rules._rule import HelpRule
from coordination.rules.builtin import Learning

#: A stretch's episode and first step. In that order, playing side by side changes nothing.
_Place = tuple[int, int]


class Rounds(Learner):
    """Learns from whole episodes, and from long ones stretch by stretch.

    An episode's trail is its current stretch. It begins with the arm, the rule's restarts, the
    first step and whether this is one of the first stretches. Then comes one tuple a step.
    """

    def __init__(self, rule: HelpRule, experience: Experience) -> None:
        super().__init__(rule)
        self._learned: HelpRule | None = rule
        self._under_way = self._crowd = 0
        self._has_warned = False
        self._begin_with(experience)

    def _begin_with(self, experience: Experience) -> None:
        self._experience = experience
        #: The fields of the experience that steps have changed. A job does not see these change.
        self._heard: dict[str, Any] = {"widths": experience.widths}
        #: Finished stretches: those that a job has yet to put in force, and later ones.
        self._taken: list[Stretch] = []
        self._waiting: deque[tuple[_Place, Stretch]] = deque()
        self._waiting_steps = 0
        # A rule that has played before may meet another novice. Its first returns will show that.
        is_checked = len(experience.record) >= constants.NEW_RETURNS and not experience.is_tuning
        self._old_record = experience.record if is_checked else None
        self._firsts: list[Stretch] = []
        self._firsts_to_begin = constants.NEW_RETURNS * is_checked

    @property
    def _left_in_round(self) -> int:
        return self._experience.episodes_until_update - len(self._taken) - len(self._waiting)

    def room(self) -> int:
        known, room = self._experience, self._left_in_round
        # A long episode changes the rule as it goes, and the first one may turn out to be long.
        is_first = not (known.episodes or self._waiting or known.is_tuning)
        if is_first or known.has_long_episodes or "has_long_episodes" in self._heard:
            return 1
        if self._old_record is None:
            return room
        return min(room, constants.NEW_RETURNS - len(self._firsts))

    def hear(self, feedback: Feedback) -> None:
        batch, memories, known = feedback.batch, feedback.memories, self._experience
        if memories[0].restarts != known.restarts:
            return  # It was decided for the novice before this one.
        widths = self._heard["widths"]
        inputs = Learning(known).inputs(batch, memories).narrowed(widths)
        if widths is not None and (widths != inputs.widths).any():
            raise ValueError(
                "This rule has learned with a novice or env whose outputs or observations had "
                "other sizes. Begin again with HelpRule.learning()."
            )
        actions, asked, answered = batch.actions, feedback.asked, feedback.answered
        codes = action_codes(actions, feedback.actions, actions.unstack(batch.proposals))
        rewards = feedback.rewards - (feedback.charges - feedback.cost * asked)
        columns = answered, rewards, asked, answered | feedback.declined
        rows = list(zip(inputs.rows, codes, *(each.tolist() for each in columns), strict=True))

        # Nothing has been changed up to here, and nothing can fail from here on.
        heard, length = self._heard, known.settings.stretch_steps
        heard.update(widths=inputs.widths, sizes=choice_sizes(actions), cost=feedback.cost)
        for row, step in enumerate(batch.steps.tolist()):
            memory, trail = memories[row], feedback.trails[row]
            if memory.visits.stall >= known.settings.patience:
                heard["has_looped"] = True
            if step >= length:
                heard["has_long_episodes"] = True
            if not self._is_current(trail):
                trail[:] = [(memory.arm, known.restarts, step, self._firsts_to_begin > 0)]
                self._firsts_to_begin -= self._firsts_to_begin > 0
                self._under_way += 1
                self._crowd = max(self._crowd, self._under_way)
            trail.append(rows[row])
            if (step + 1) % length == 0:
                self.finish(feedback.episodes[row], trail)

    def _is_current(self, trail: list[Any]) -> bool:
        """A trail may date from another novice, also in another process."""
        if not trail or trail[0][1] != self._experience.restarts:
            return False
        widths = self._heard["widths"]
        return widths is not None and len(trail[-1][0]) == sum(widths.tolist())

    def finish(self, episode: int, trail: list[Any]) -> None:
        if not self._is_current(trail):
            return
        known, ((arm, _, start, is_first), *rows) = self._experience, trail
        inputs, codes, answered, rewards, asked, replied = map(np.array, zip(*rows, strict=True))
        steps = Steps(inputs, codes, answered, rewards, np.arange(len(rows)) == len(rows) - 1)
        requests, replies = int(asked.sum()), int((asked & replied).sum())
        stretch = Stretch(arm, steps, requests, start % known.settings.stretch_steps == 0)
        # `calibrate` judges for itself which episodes count.
        if not known.is_tuning and (2 * replies < requests or (answered & ~asked).any()):
            stretch = stretch._replace(is_disturbed=True)
        trail.clear()
        self._under_way = max(self._under_way - 1, 0)
        if is_first and self._old_record is not None:
            self._firsts += [stretch] * stretch.counts
            self._firsts_to_begin += not stretch.counts
        if stretch.is_disturbed and not replied.any():
            return  # Nobody was there, which says nothing about asking.
        self._waiting.append(((episode, start), stretch))
        self._waiting_steps, self._learned = self._waiting_steps + len(rows), None
        # Where learning is put off or cannot keep up, the oldest stretches make way.
        while len(self._waiting) > known.round_size and self._waiting_steps > constants.MOST_STEPS:
            self._waiting_steps -= len(self._waiting.popleft()[1].steps.rewards)

    def due(self) -> Job | None:
        if self._old_record is not None and len(self._firsts) >= constants.NEW_RETURNS:
            old, self._old_record = self._old_record, None
            if old.has_fallen(record_of(self._firsts), self._heard.get("cost", 0.0)):
                self.novice_changed()
                return partial(_warned, _NO_LONGER_FITS)
        if self._left_in_round > 0:
            return None
        # A few too many begin the next round. A backlog is taken whole, so as to catch up.
        surplus = min(-self._left_in_round, len(self._waiting))
        later = [self._waiting.pop() for _ in range(surplus * (surplus < constants.BACKLOG))]
        self._taken, self._waiting = self._finished(), deque(reversed(later))
        self._waiting_steps = sum(len(stretch.steps.rewards) for _, stretch in later)
        before, taken = replace(self._experience, **self._heard), self._taken
        has_rewards = before.record or any(each.has_rewards for each in taken)
        if not (has_rewards or before.learned_from or self._has_warned):
            self._has_warned = True
            return partial(_warned, _NO_REWARDS)

        def job() -> Callable[[], None]:
            after = before.with_stretches(taken).updated(max(self._crowd, 1))
            return partial(self._put_in_force, after, self._rule_with(after))

        return job

    def _put_in_force(self, experience: Experience, rule: HelpRule) -> None:
        if experience.restarts == self._experience.restarts:
            self._experience, self.rule, self._taken, self._learned = experience, rule, [], None

    def novice_changed(self) -> None:
        self._begin_with(self._experience.restarted())
        self.rule = self._learned = self._rule_with(self._experience)

    def learned(self) -> HelpRule:
        if self._learned is None:
            heard = replace(self._experience, **self._heard)
            self._learned = self._rule_with(heard.with_stretches(self._finished()))
        return self._learned

    def _finished(self) -> list[Stretch]:
        in_order = sorted(self._waiting, key=lambda each: each[0])
        return [*self._taken, *(stretch for _, stretch in in_order)]

    def _rule_with(self, experience: Experience) -> HelpRule:
        first, *others = self.rule.conditions
        conditions = [replace(first, score=Learning(experience)), *others]
        return self.rule.from_parts(conditions, self.rule.options)


_NO_REWARDS = (
    "The learning rule gets no rewards, so it learns where the expert disagrees but cannot move "
    "its threshold. Give each step's reward to commit(reward=)."
)
_NO_LONGER_FITS = (
    "The learning rule earns far less than it did before, so it seems to have another novice or "
    "task now. It begins to learn afresh."
)


def _warned(message: str) -> Callable[[], None]:
    """A job that only warns, so that a warning made an error finds the learner in order."""
    warnings.warn(message, stacklevel=1)
    return lambda: None
