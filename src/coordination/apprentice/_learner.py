"""`Apprenticeship`: how an apprentice learns as it plays."""

from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coordination._observations import copied
from coordination.apprentice._asking import FIRST_GUESS, NOVICE, Way, step_figures
from coordination.learning import Inputs, action_codes
from coordination.rules import Feedback, HelpRule, Job, Learner, Learning

if TYPE_CHECKING:
    from coordination.apprentice._apprentice import Apprentice

# Answers and trials that wait for a caller who never lets it learn must not fill the memory.
_MOST_WAITING = 20_000
# A round has one episode for this many before it, and at most this many.
_LARGEST_ROUND = 12
# An update takes time in proportion to all answers, so it waits until they have grown by this
# share: a small one between episodes, and a larger one within them.
_GROWTH_BETWEEN, _GROWTH_WITHIN = 1 / 24, 1 / 6
# From this many answers on, updates come at a steady pace.
_STEADY_ANSWERS = 8000
_MOST_SEEN = 64
_NO_ROUND = -1


class _Answer(NamedTuple):
    #: The episode and the step, by which answers are ordered, so that batching changes nothing.
    place: tuple[int, int]
    inputs: Inputs
    code: np.ndarray
    observations: list[Any]


class Apprenticeship(Learner):
    """Collects answers and take-overs, and replaces the apprentice whenever there are enough.

    Under `HelpRule.learning()` it also chooses when to ask: one way for each round of episodes.
    An episode's trail then holds its round, and the sums of its figures. Any other rule keeps its
    own learner, and the trails are that learner's.
    """

    def __init__(self, apprentice: "Apprentice", rule: HelpRule, rules_learner: Learner | None):
        super().__init__(rule)
        self._given, self._apprentice, self.novice = rule, apprentice, apprentice
        score = rule.conditions[0].score
        self._settings: Any = score.experience.settings if isinstance(score, Learning) else None
        self._chooses = self._settings is not None
        self._other = Learner(rule) if self._chooses or rules_learner is None else rules_learner
        self._waiting: deque[_Answer] = deque(maxlen=_MOST_WAITING)
        self._finished: deque[tuple[int, np.ndarray]] = deque(maxlen=_MOST_WAITING)
        self._learned: Apprentice | None = apprentice
        self._cost, self._is_endless = 0.0, False
        self._round = self._begun = self._ended = 0
        self._use(apprentice._trials.best_way(apprentice._cost))

    def _use(self, way: Way) -> None:
        if way == NOVICE and self._apprentice.novice is None:  # That would be to act at random.
            way = FIRST_GUESS
        self._way, self.novice = way, self._apprentice
        if self._chooses:
            conditions = [*way.conditions(self._settings.patience), *self._given.conditions[1:]]
            self.rule = HelpRule.from_parts(conditions, self._given.options)
            self.novice = self._apprentice._with(is_set_aside=not way.trusting)

    @property
    def threshold(self) -> float | None:
        return self._other.threshold

    @property
    def _round_size(self) -> int:
        if not self._chooses or self._is_endless:
            return 1
        return min(max(self._apprentice._trials.total // _LARGEST_ROUND, 1), _LARGEST_ROUND)

    def room(self) -> int:
        return self._round_size - self._ended

    def hear(self, feedback: Feedback) -> None:
        batch, answers = feedback.batch, []
        # A caller's own proposal takes the place of the whole prediction.
        notes = batch.prediction.notes
        for row in np.flatnonzero(feedback.answered).tolist() if notes is not None else ():
            code = action_codes(batch.actions, [feedback.actions[row]], ())[0]
            own = Inputs(notes[0][row].copy(), notes[1])
            self._apprentice._check_sizes(own)  # A resumed decision may be another novice's.
            place = feedback.episodes[row], int(batch.steps[row])
            # Only the first few are needed, and pictures are large.
            is_needed = self._apprentice._lacks_probes and len(self._waiting) < _MOST_SEEN
            seen = [copied(batch.observation_rows[row])] if is_needed else []
            answers.append(_Answer(place, own, code, seen))
        self._other.hear(feedback)
        if answers:
            self._waiting += answers
            self._learned = None
        if self._chooses:
            self._note(feedback)

    def _note(self, feedback: Feedback) -> None:
        asked, self._cost = feedback.asked, feedback.cost
        rewards = feedback.rewards - feedback.charges + feedback.cost * asked
        batch, confidence = feedback.batch, feedback.confidences[:, 0]
        differs = batch.actions.stack(feedback.actions) != batch.proposals if asked.any() else asked
        has_reward = ~np.isnan(rewards)
        figures = step_figures(
            self._way, confidence, asked, differs, np.where(has_reward, rewards, 0)
        )
        # After a take-over or a lost request, the return is not this way's.
        is_fair = ((feedback.answered | feedback.declined) == asked).tolist()
        for row, trail in enumerate(feedback.trails):
            if not trail:
                trail[:] = self._round, 0.0, False
                self._begun += 1
            began = trail[0] if is_fair[row] else _NO_ROUND
            trail[:] = began, trail[1] + figures[row], trail[2] or bool(has_reward[row])
            if trail[1][-1] >= self._settings.stretch_steps:
                self._is_endless = True
                self.finish(feedback.episodes[row], trail)

    def finish(self, episode: int, trail: list[Any]) -> None:
        if not self._chooses:
            self._other.finish(episode, trail)
            self._ended += 1
            return
        if trail and trail[0] in (self._round, _NO_ROUND):
            self._ended += 1
            if trail[0] == self._round and trail[2]:
                self._finished.append((episode, trail[1]))
                self._learned = None
        trail.clear()

    def due(self) -> Job | None:
        # Where many episodes run at once, the short ones must not be the only ones that count.
        under_way = min(self._begun - self._ended, 4 * _LARGEST_ROUND)
        is_over = self._ended >= max(self._round_size, under_way)
        known = min(self._apprentice.answers, _STEADY_ANSWERS)
        if is_over:
            has_enough = len(self._waiting) > _GROWTH_BETWEEN * known
        else:  # Episodes that run side by side must go as they would in turn.
            is_alone = self._round_size == 1
            has_enough = is_alone and len(self._waiting) >= max(4, _GROWTH_WITHIN * known)
        if not (is_over or has_enough):
            return None
        answers = list(self._waiting) if has_enough else []
        finished = list(self._finished) if is_over else []
        before, way, cost = self._apprentice, self._way, self._cost

        def job() -> Callable[[], None]:
            after = _after(before, answers, finished, way, cost)
            upcoming = way
            if is_over and self._chooses:  # A way that is only being tried must not stay for ever.
                upcoming = after._trials.next_way(cost) if finished else FIRST_GUESS

            def put_in_force() -> None:
                used = set(map(id, answers))
                while self._waiting and id(self._waiting[0]) in used:
                    self._waiting.popleft()
                self._apprentice, self._learned = after, None
                if is_over:
                    self._round, self._begun, self._ended = self._round + 1, 0, 0
                    self._finished.clear()
                self._use(upcoming)

            return put_in_force

        return job

    def learned(self) -> HelpRule:
        return self._other.learned()

    def learned_novice(self) -> "Apprentice":
        if self._learned is None:
            waiting, finished = list(self._waiting), list(self._finished)
            after = _after(self._apprentice, waiting, finished, self._way, self._cost)
            if self._chooses and after.novice is not None:
                after = after._with(is_set_aside=after._trials.best_way(after._cost) == NOVICE)
            self._learned = after
        return self._learned


def _after(
    apprentice: "Apprentice",
    answers: list[_Answer],
    finished: list[tuple[int, np.ndarray]],
    way: Way,
    cost: float,
) -> "Apprentice":
    if finished:
        figures = np.array([each for _, each in sorted(finished, key=lambda each: each[0])])
        trials = apprentice._trials.then(way, apprentice.answers, figures)
        apprentice = apprentice._with(trials=trials, cost=cost)
    if answers:
        _, inputs, codes, seen = zip(*sorted(answers, key=lambda each: each.place), strict=True)
        joined = Inputs(np.array([each.rows for each in inputs]), inputs[0].widths)
        apprentice = apprentice._taught(joined, np.array(codes), [*chain(*seen)])
    return apprentice
