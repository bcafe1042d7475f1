"""What `teach` and `dagger` share: the budget, the rounds and the learning curve."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from coordination._checks import check_count, check_expert_given, check_seeds, check_success_return
from coordination._files import PathLike
from coordination._observations import Observations
from coordination._prices import Prices
from coordination._progress import Progress
from coordination.apprentice import Apprentice
from coordination.core import Episodes
from coordination.experts import Budget, OutOfStepsError
from coordination.learning import ALONE, ALWAYS, ARMS, NOVICE, Arm, Bandit
from coordination.rollouts import EnvSource, Outcomes, Rollouts, RunOptions
from coordination.teaching._pacing import Pace
from coordination.teaching._rescue import Rescue
from coordination.teaching._result import Findings, Measurement, Sample, Teaching

# A quarter of the seeds is held out, up to this many.
_MOST_HELD_OUT = 64
# A point of the curve takes about so many steps, or this share of `max_env_steps`.
_POINT, _LAST_POINT = (2400, 0.02), (16_000, 0.08)
# Learning may go on until this share of `max_env_steps` is spent.
_LEARNING_STEPS = 0.85
# A round aims to add this share to the calls, and at least this many.
_GROWTH, _FEWEST_CALLS = 0.25, 16
_USUAL_ROUND = 32
# A guard is useful if this share of its requests changes the action, and so many count in advance.
_USEFUL_GUARD, _GUARD_CREDIT = 0.15, 2
#: So many episodes in a row without a new question end it.
PATIENCE = 32


class Course:
    """One run of teaching.

    Attributes:
        apprentice: With all that it has learned so far. It is fixed while it plays.
        held_out: These seeds are never learned from. Those of the budget are played once each.
        recordings: Of every play in which the expert answered.
        alone, helped: The learning curve, and the rounds of learning.
        tests: The held-out episodes of the present apprentice.
        untaught: Those of the novice itself.
        length: The mean of the latest episodes.
    """

    def __init__(
        self,
        rollouts: Rollouts,
        prices: Prices,
        success_return: float | None,
        progress: Progress,
        callback: Callable[[Measurement], object] | None,
    ) -> None:
        self.rollouts, self.budget, self.prices = rollouts, rollouts.budget, prices
        self._success_return, self._progress, self._callback = success_return, progress, callback
        self.apprentice: Apprentice = rollouts.novice._for_env(rollouts.example)
        self.held_out = self.budget.hold_out(min(len(self.budget.seeds) // 4 or 1, _MOST_HELD_OUT))
        self.cap = self.budget.max_expert_calls or 0
        self.max_steps = self.budget.max_env_steps or math.inf
        self.bandit, self.length = Bandit(), rollouts.time_limit
        self.recordings: list[Episodes] = []
        self.alone: list[Sample] = []
        self.helped: list[Sample] = []
        self.tests: dict[Arm, Sample] = {}
        self.untaught: Outcomes | None = None
        self.episodes_played = self._calls_shown = self._points_shown = 0
        # A question that was answered before takes no call.
        self.calls_a_request, self._has_repeats, self.is_out_of_steps = 1.0, False, False
        self._guard_requests = self._guard_corrections = 0
        progress.expect(self.cap)

    @property
    def calls(self) -> int:
        return self.budget.expert_calls

    @property
    def round_calls(self) -> int:
        """What the next round should spend."""
        return min(max(int(_GROWTH * self.calls), _FEWEST_CALLS), self.cap - self.calls)

    @property
    def learning_steps(self) -> float:
        """The env steps that are left for learning."""
        return _LEARNING_STEPS * self.max_steps - self.budget.env_steps

    @property
    def arms(self) -> list[Arm]:
        """Those that may be deployed. A guard is of no use if no observation ever comes twice.

        Where it does end loops, a threshold needs it. Otherwise a sure but wrong step may undo
        each answer, which is too rare to show in a few trials, and too dear to risk.
        """
        may_loop = self._has_repeats or self.bandit.has_looped
        is_useful = self._guard_corrections + _GUARD_CREDIT > _USEFUL_GUARD * self._guard_requests
        needs_guard = may_loop and is_useful
        return [
            arm
            for arm in ARMS
            if (may_loop if arm.guarded else not needs_guard or arm in (ALONE, ALWAYS, NOVICE))
            and (arm.trusting or self.apprentice.novice is not None)
        ]

    def spent(self, last_call: int) -> str | None:
        """What has run out for learning, if anything has."""
        if self.calls >= last_call:
            return "calls" if self.calls >= self.cap else "calls for learning"
        if self.is_out_of_steps or self.learning_steps <= 0:
            return "env steps"
        return None if self.budget.seeds else "seeds"

    def next_seeds(self, calls_each: float, calls: float) -> list[int]:
        """For a round that spends about `calls`. It is at most as long as all before it."""
        played = self.episodes_played
        most = min(played, max(played // 4, _USUAL_ROUND))
        if played and math.isfinite(self.max_steps):
            most = min(most, math.ceil(self.learning_steps / self.length / 2))
        seeds = self.budget.take_seeds(max(min(round(calls / max(calls_each, 1e-9)), most), 1))
        self.episodes_played += len(seeds)
        return seeds

    def calls_each(self, arm: Arm) -> float:
        """The calls that an episode is expected to take."""
        return self.calls_a_request * self.bandit.requests(arm)

    def play(
        self, pace: Pace, seeds: list[int], budget: int | None = None
    ) -> tuple[Sample, Episodes]:
        """The sample leaves out any episode that was cut short, or in which help was withheld."""
        arm, calls, refused = pace.arm, self.calls, self.budget.refused
        self.rollouts.use_novice(self.novice(arm.trusting))
        try:
            outcomes, (episodes,) = self.rollouts.record(
                [pace.rule(self.bandit, budget)],
                seeds,
                keep_observations=arm.level > 0 or arm.guarded,
                prices=self.prices,
            )
        except OutOfStepsError:
            # No play follows, so the rollouts keep this one for the result.
            self.is_out_of_steps = True
            episodes = Episodes.joined(self.rollouts.unfinished_recordings())
            return Sample(calls, Outcomes.blank(1, 0).select(0)), episodes
        if episodes.answered.any():
            self.recordings.append(episodes)
            if not self._has_repeats:
                keys = Observations.of_batch(episodes.observations).keys
                self._has_repeats = len(set(keys)) < len(keys)
        self._count_guard(arm, episodes)
        outcomes = outcomes.judged(self._success_return).select(0)
        was_served = (outcomes.answers == outcomes.requests) | (self.budget.refused == refused)
        counts = was_served & (outcomes.requests != budget)
        self.length, earlier = outcomes.lengths.mean(), len(self.bandit.numbers)
        self.bandit = self.bandit.after_play(
            arm, episodes, self.apprentice.answers, self.prices.cost, counts & (pace.gap == 1)
        )
        if earlier and not was_served.all():
            # Left without answers it runs in circles, which says nothing of how often it would ask.
            lost = self.bandit.total - len(counts) + np.flatnonzero(~was_served)
            self.bandit = self.bandit.take(~np.isin(self.bandit.numbers, lost))
        if requests := outcomes.requests.sum():
            self.calls_a_request += ((self.calls - calls) / requests - self.calls_a_request) / 2
        return Sample(calls, outcomes.select(counts)), episodes

    def _count_guard(self, arm: Arm, episodes: Episodes) -> None:
        is_sure = episodes.confidence >= self.bandit.bounds(arm.level)[1]
        by_guard = episodes.asked & episodes.answered & is_sure
        differs = (episodes.actions != episodes.proposals).reshape(len(episodes), -1).any(axis=1)
        self._guard_requests += int(by_guard.sum())
        self._guard_corrections += int((by_guard & differs).sum())

    def learn(self, episodes: Episodes, answers: list[Any] | None = None) -> None:
        """From these, and from the answers of an earlier try that this one has passed by."""
        self.measure_novice()
        if (left := self.rollouts.leftovers()) is not None:
            self._fit(left.select([seed not in self.held_out for seed in left.seeds]), None)
        self._fit(episodes, answers)

    def _fit(self, episodes: Episodes, answers: list[Any] | None) -> None:
        if episodes.answered.any() or any(each is not None for each in answers or ()):
            self._show(is_final=True)
            self.apprentice, self.tests = self.apprentice.fit(episodes, answers), {}

    def go_on_from(self, episodes: Episodes) -> None:
        # This comes first, so that a recording for other spaces is refused before any step.
        taught = self.apprentice.fit(episodes)._for_env(self.rollouts.example)
        self.measure_novice()
        self.apprentice, self.tests, self.recordings = taught, {}, [episodes]
        # Demonstrations may be anybody's, so they do not stand in for this expert's answers.
        if episodes.asked.any():
            self.rollouts.remember(episodes)

    def _show(self, is_final: bool = False) -> None:
        """The last point of the curve may get more episodes until it `is_final`."""
        note = f"alone {self.alone[-1].outcomes.env_returns.mean():.3g}" if self.alone else ""
        self._progress.advance(self.calls - self._calls_shown, note)
        self._calls_shown = self.calls
        if is_final and self._callback is not None:
            for point in self.alone[self._points_shown :]:
                self._callback(point.measured(self.prices))
            self._points_shown = len(self.alone)

    def novice(self, trusting: bool) -> Apprentice:
        return self.apprentice if trusting else self.apprentice.replace(trust=0.0)

    def tested(self, arm: Arm) -> int:
        return self.tests[arm].outcomes.episodes if arm in self.tests else 0

    def test(self, arm: Arm, count: int) -> bool:
        """Play up to so many more of the held-out seeds. Says whether any of them counted."""
        if self.is_out_of_steps or not (seeds := self.held_out[self.tested(arm) :][:count]):
            return False
        sample = self.play(Pace(arm), seeds)[0]
        if counted := sample.outcomes.episodes:
            self.tests[arm] = self.tests[arm].then(sample) if arm in self.tests else sample
        self._show()
        return bool(counted)

    def measure(self, arm: Arm = ALONE, is_last: bool = False) -> Outcomes | None:
        """Add a point to the curve, or more episodes to its last one, if the steps allow."""
        usual, share = _LAST_POINT if is_last else _POINT
        end = self.budget.env_steps + min(usual, share * self.max_steps)
        if self.alone and self.alone[-1] is self.tests.get(arm):
            self.alone.pop()
        # One episode may take more than that share, if it leaves most of the steps.
        if not self.tested(arm) and self.length <= self.budget.steps_left / (1 if is_last else 8):
            self.test(arm, 1)
        while count := self.tested(arm):
            room = (end - self.budget.env_steps) / self.tests[arm].outcomes.lengths.mean()
            if room < 1 or not self.test(arm, int(min(room, 3 * count))):
                self.alone.append(self.tests[arm])
                return self.tests[arm].outcomes
        return None

    def measure_novice(self) -> None:
        """The curve's first point. Under `max_env_steps`, an episode's length must be known."""
        if not self.alone:
            self.untaught = self.measure(NOVICE)

    def result(self, stopped: str, chooses: bool) -> Teaching:
        """`stopped` may name the `{calls}`. Unless it `chooses`, the apprentice is to act alone."""
        if not self.apprentice.answers:
            raise ValueError(
                "The expert gave no answer, so there was nothing to learn from. Check the expert."
            )
        self._show(is_final=True)
        novices = {trusting: self.novice(trusting) for trusting in (True, False)}
        arms = self.arms if chooses else [ALONE]
        found = Findings(novices, self.bandit, arms, self.alone, self.helped, self.tests)
        calls = self.budget.paid_calls
        stopped = stopped.format(calls=f"{calls:,}")
        episodes = self.rollouts.answers_so_far(self.recordings)
        return Teaching(episodes, calls, self.budget.env_steps, stopped, found, self.prices)


@contextmanager
def course_of(
    make_env: EnvSource,
    apprentice: Apprentice,
    expert: Any,
    options: RunOptions,
    *,
    max_expert_calls: int,
    max_env_steps: int | None,
    seeds: Iterable[int],
    prices: Prices,
    success_return: float | None,
    callback: Callable[[Measurement], object] | None,
    episodes: Episodes | None = None,
    rescue_path: PathLike | None = None,
) -> Iterator[Course]:
    """Checks the arguments, keeps the envs open, and hands the answers over with any exception."""
    check_count("max_expert_calls", max_expert_calls)
    check_success_return(success_return, options.get("success"))
    check_expert_given(expert)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one Measurement, not {callback!r}.")
    if episodes is not None and not isinstance(episodes, Episodes):
        raise TypeError(f"episodes must be Episodes, not {episodes!r}. Use Episodes.load(path).")
    used = set(() if episodes is None else episodes.seeds)
    seeds = [seed for seed in dict.fromkeys(check_seeds(seeds)) if seed not in used]
    if len(seeds) < 2:
        raise ValueError(
            "Teaching needs seeds to learn from and others to test on, none of them played "
            "before. Give more, such as range(1000)."
        )
    budget, rescue = Budget(max_expert_calls, max_env_steps, seeds), Rescue(rescue_path, episodes)
    quiet = options | {"progress": False, "journal": rescue.journal(options.get("journal"))}
    with (
        Rollouts(make_env, apprentice, expert, quiet, budget=budget, reuse_answers=True) as ours,
        Progress("Expert calls", options.get("progress", False)) as progress,
    ):
        course = Course(ours, prices, success_return, progress, callback)
        if episodes is not None:
            course.go_on_from(episodes)
        with rescue.keeping(lambda: ours.answers_so_far(course.recordings)):
            yield course
    rescue.finish()
