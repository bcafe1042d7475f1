"""The rounds in which `teach` learns: play at a pace, learn, and check how far it has come."""

import math

import numpy as np

from coordination.core import Episodes
from coordination.learning import ALWAYS
from coordination.rollouts import Outcomes
from coordination.teaching._course import PATIENCE, Course
from coordination.teaching._pacing import (
    EVERY_ARM,
    UNCERTAIN_ARMS,
    Pace,
    answer_lag,
    pace_for,
    repeats_are_loops,
)
from coordination.teaching._result import Sample
from coordination.teaching._slips import Slips
from coordination.teaching._stopping import (
    DEMONSTRATIONS,
    Check,
    falls_short,
    is_outplayed,
    plateau,
)

# The expert first plays alone, within this share of the cap. To confirm that the apprentice has
# caught up, it may play up to so many episodes, within the second share.
_DEMONSTRATION_SHARE, _MOST_DEMONSTRATIONS, _CONFIRMING_SHARE = 0.08, 16, 0.25
# A few successes in a row show no spread, so the apprentice has to play this many.
_CONFIRMING_EPISODES = 16
# Answers from many episodes teach more than as many from a few. So the calls are spread over the
# episodes that make up these steps, within these bounds, and over at least so many lags each.
_PLANNED_STEPS, _PLANNED_EPISODES, _LAGS_A_CALL = 16_000, (32, 400), 1.5
# It may stop for want of progress after the planned episodes, or after so many.
_ENOUGH_EPISODES = 160
# It has few questions left when it calls on under this share of the steps.
_FEW_QUESTIONS = 0.05
# A plateau counts from so many calls on, or from half of the cap.
_PLATEAU_CALLS = 800
# An episode went badly if it lost this share of what the best one gained on the novice.
_BAD_LOSS = 0.1
# In short episodes it asks at least at the first of these levels. That rises up to the second while
# the rounds lose this share of the expert's gain.
_LEAST_LEVELS, _BAD_ROUND = (6, 8), 0.15
CAUGHT_UP = "it did as well alone as the expert"


class Tutor:
    """Decides what each round plays, and when more answers no longer pay."""

    def __init__(self, course: Course, stop_early: bool) -> None:
        course.measure_novice()
        self._course, self._stop_early, self._slips = course, stop_early, Slips()
        #: The episodes that the expert played alone, and how many more it is to play.
        self._shown: list[Outcomes] = []
        self._to_show, self._showing_calls = DEMONSTRATIONS, _DEMONSTRATION_SHARE * course.cap
        self._checks: list[Check] = []
        self._uncertainty: list[np.ndarray] = []
        self._lag, self._idle, self._best, self._rounds_checked = 1, 0, -math.inf, 0
        #: Whether it is behind the expert even with help, and so may be sure where it errs.
        self._is_misled = True
        #: Whether the last check found a plateau.
        self._is_level = False
        self._least_level, self._is_guard_useful = _LEAST_LEVELS[0], True
        if course.recordings:
            self._slips.add(course.recordings[0])

    @property
    def _expert(self) -> Outcomes | None:
        return Outcomes.joined(self._shown) if self._shown else None

    @property
    def _demonstration_calls(self) -> float:
        course = self._course
        if (expert := self._expert) is not None:
            return course.calls_a_request * expert.lengths.mean()
        return course.calls_each(ALWAYS) if course.bandit.total else math.inf

    @property
    def may_be_behind(self) -> bool:
        """False if the curve ends level with what the expert earned alone."""
        course, expert = self._course, self._expert
        if expert is None or not course.alone:
            return True
        return falls_short(course.alone[-1].outcomes, expert, course.untaught, errors=0)

    @property
    def _planned_episodes(self) -> float:
        length = self._course.bandit.requests(ALWAYS)
        return float(np.clip(_PLANNED_STEPS / length, *_PLANNED_EPISODES))

    @property
    def _enough_episodes(self) -> float:
        return min(self._planned_episodes, _ENOUGH_EPISODES)

    def learn(self, last_call: int) -> str | None:
        """Play rounds until something runs out. If it ends before that, this says why."""
        course = self._course
        while not course.spent(last_call):
            left, before = last_call - course.calls, course.calls
            is_shown = not course.bandit.total or (self._to_show > 0 and self._showing_calls > 0)
            calls = min(course.round_calls, left)
            if is_shown:
                pace, aim = Pace(ALWAYS), math.inf
                each = self._demonstration_calls
                seeds = course.next_seeds(each, min(calls, self._to_show * each))
            else:
                pace, aim = self._pace(left)
                seeds = course.next_seeds(course.calls_each(pace.arm) / pace.gap, calls)
            with course.budget.at_most(left / course.budget.calls_left):
                episodes = self._round(pace, seeds, calls)
            spent = course.calls - before
            self._idle = 0 if spent else self._idle + len(seeds)
            if is_shown:
                self._to_show -= len(seeds)
                self._showing_calls -= spent
                continue
            self._uncertainty.append(1 - episodes.confidence)
            if self._is_check_due(last_call) and (reason := self._check()) and self._stop_early:
                return reason
            has_few = spent <= min(_FEW_QUESTIONS * len(episodes), aim * len(seeds) / 2)
            has_few &= self._stop_early and not self._is_misled
            may_stop = course.episodes_played >= self._planned_episodes and course.calls < last_call
            if may_stop and (has_few or self._idle >= PATIENCE):
                return "it had few questions left"
        return None

    def _pace(self, calls_left: int) -> tuple[Pace, float]:
        """The pace, and the calls that it aims to take in an episode."""
        course = self._course
        length = course.bandit.requests(ALWAYS)
        planned = max(self._planned_episodes, _LAGS_A_CALL * self._lag * course.cap / length)
        to_come = max(planned - course.episodes_played, planned / 8)
        # The curve takes some of the steps too.
        to_come = min(
            to_come, len(course.budget.seeds), max(0.8 * course.learning_steps / length, 1)
        )
        arms = EVERY_ARM if self._is_misled or not self._stop_early else UNCERTAIN_ARMS
        if not self._is_guard_useful:
            arms = tuple(arm._replace(guarded=False) for arm in arms)
        # The last few calls are not worth many episodes.
        aim = max(calls_left / to_come, course.cap / planned / 2)
        calls = {arm: course.calls_each(arm) for arm in arms}
        return pace_for(aim, calls, self._lag, length, self._least_level), aim

    def _round(self, pace: Pace, seeds: list[int], calls: int) -> Episodes:
        course = self._course
        # One long episode must not take all the calls.
        budget = max(2 * calls, course.cap // 4)
        sample, episodes = course.play(pace, seeds, budget)
        suspect = self._slips.suspect(episodes, self._went_badly(episodes))
        self._slips.add(episodes)
        self._take(pace, sample, episodes)
        if suspect and course.budget.calls_left and not course.spent(course.cap):
            course.rollouts.ask_again(suspect[1])
            sample, replayed = course.play(Pace(ALWAYS), [suspect[0]], budget)
            if not self._slips.confirms(replayed):
                # What the expert seemed to earn rested on the slip.
                self._shown, self._to_show = [], DEMONSTRATIONS
                self._showing_calls = _DEMONSTRATION_SHARE * course.cap
            # This level was picked for going badly, so it says nothing of the expert's mean.
            self._take(None, sample, replayed)
        return episodes

    def _take(self, pace: Pace | None, sample: Sample, episodes: Episodes) -> None:
        course = self._course
        if sample.outcomes.episodes:
            course.helped.append(sample)
            if pace == Pace(ALWAYS) and (sample.outcomes.answers == sample.outcomes.lengths).all():
                self._shown.append(sample.outcomes)
            elif pace is not None:
                self._move_least_level(pace, sample.outcomes)
        if course.episodes_played == 1 and episodes.answered.any():
            self._lag, self._is_guard_useful = answer_lag(episodes), repeats_are_loops(episodes)
        course.learn(episodes)

    def _move_least_level(self, pace: Pace, helped: Outcomes) -> None:
        """A mistake that it is sure of is never corrected, so after failures it asks more."""
        if (expert := self._expert) is None or (untaught := self._course.untaught) is None:
            return
        level, (low, high) = expert.env_returns.mean(), _LEAST_LEVELS
        gain = abs(level - untaught.env_returns.mean())
        has_failed = helped.env_returns.mean() < level - _BAD_ROUND * gain
        least = pace.arm.level + 2 if has_failed else self._least_level - 1
        self._least_level = min(max(least, low), high)

    def _went_badly(self, episodes: Episodes) -> np.ndarray:
        returns = np.bincount(episodes.episode, episodes.rewards, len(episodes.seeds))
        self._best = returns.max(initial=self._best)
        untaught = self._course.untaught
        gain = 0.0 if untaught is None else self._best - untaught.env_returns.mean()
        return (episodes.successes == 0) | (returns <= self._best - _BAD_LOSS * gain)

    def _is_check_due(self, last_call: int) -> bool:
        course = self._course
        first = min(course.cap // 32, 64), 0
        calls, episodes = self._checks[-1][:2] if self._checks else first
        is_due = course.calls >= (1.5 if self._is_level else 2) * calls
        is_due |= course.episodes_played >= 2 * episodes + 16
        is_due |= episodes < self._enough_episodes <= course.episodes_played
        return is_due and course.calls < 0.8 * last_call and not course.spent(last_call)

    def _check(self) -> str | None:
        """Add a point to the curve. Gives the reason to stop, if there is one."""
        course, expert = self._course, self._expert
        if (alone := course.measure()) is None:
            return None
        uncertainty, self._uncertainty = float(np.concatenate(self._uncertainty).mean()), []
        self._checks.append(Check(course.calls, course.episodes_played, alone, uncertainty))
        helped = [each.outcomes for each in course.helped[self._rounds_checked :]]
        self._rounds_checked = len(course.helped)
        if expert is not None:
            self._is_misled = all(
                falls_short(each, expert, course.untaught, errors=1)
                for each in ([alone, Outcomes.joined(helped)] if helped else [alone])
            )
            if is_outplayed(expert, course.untaught):
                return "the novice did better than the expert"
            is_near = self._stop_early and not falls_short(alone, expert, course.untaught, errors=0)
            if is_near and self._has_caught_up(expert):
                return CAUGHT_UP
        is_late = course.calls >= min(_PLATEAU_CALLS, course.cap / 2)
        is_late &= course.episodes_played >= self._enough_episodes
        # Learning often stalls for a while, so the next check, which comes sooner, has to agree.
        reason = plateau(self._checks, course.untaught)
        was_level, self._is_level = self._is_level, bool(reason)
        return reason if was_level and is_late else None

    def _is_flawless(self, alone: Outcomes, expert: Outcomes) -> bool:
        """Whether both always earn the most that was ever seen. Then two demonstrations will do."""
        untaught = self._course.untaught
        worst = min(alone.env_returns.min(), expert.env_returns.min())
        has_gained = untaught is not None and untaught.env_returns.mean() < worst
        return bool(has_gained and expert.episodes >= 2 and worst >= self._best)

    def _confirmed(self, expert: Outcomes) -> Outcomes | None:
        """Its episodes alone, if there can be enough of them and they are level with the expert."""
        course, played = self._course, 0
        enough = max(min(_CONFIRMING_EPISODES, len(course.held_out)), DEMONSTRATIONS)
        while (alone := course.measure(is_last=True)) and alone.episodes > played:
            if falls_short(alone, expert, course.untaught, errors=-1):
                break
            if (played := alone.episodes) >= enough:
                return alone
            if (enough - played) * alone.lengths.mean() > course.learning_steps / 2:
                break
        return None

    def _has_caught_up(self, expert: Outcomes) -> bool:
        """A few episodes may all go well by luck, or the expert's badly, so both get more."""
        course = self._course
        is_measured = expert.episodes >= DEMONSTRATIONS
        if is_measured or self._is_flawless(course.alone[-1].outcomes, expert):
            alone = self._confirmed(expert)
            if alone and (is_measured or self._is_flawless(alone, expert)):
                return True
        self._to_show = min(expert.episodes, _MOST_DEMONSTRATIONS - expert.episodes)
        calls_after_next = self._demonstration_calls * (expert.episodes + 1)
        self._showing_calls = _CONFIRMING_SHARE * course.cap - calls_after_next
        return False
