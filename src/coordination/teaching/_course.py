"""What `teach` and `dagger` share: the seeds, the cap, the rounds and the learning curve."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from coordination._checks import check_count, check_expert_given, check_seeds, check_success_return
from coordination._observations import Observations
from coordination._prices import Prices
from coordination._progress import Progress
from coordination.apprentice import ALONE, Apprentice, Trials, Way, step_figures
from coordination.core import Episodes
from coordination.experts import Spending
from coordination.rollouts import EnvSource, Outcomes, Rollouts, RunOptions
from coordination.rules import HelpRule, Options
from coordination.teaching._result import Findings, Played, Teaching

# A quarter of the seeds is held out, up to this many. A point of the curve takes fewer.
_MOST_HELD_OUT, CURVE_EPISODES = 64, 16
# A round aims to add this share to the calls, and at least this many.
_GROWTH, _FEWEST_CALLS = 0.25, 16
_LARGEST_ROUND = 32


class Course:
    """One run of teaching.

    Attributes:
        apprentice: With all that it has learned so far. It is fixed while it plays.
        seeds: Those that are left to learn from. Each is played once.
        held_out: These are never learned from.
        recordings: Of every play in which the expert answered.
    """

    def __init__(
        self,
        rollouts: Rollouts,
        seeds: list[int],
        prices: Prices,
        success_return: float | None,
        progress: Progress,
    ) -> None:
        self.rollouts, self.spending, self.prices = rollouts, rollouts.spending, prices
        self._success_return, self._progress, self._shown = success_return, progress, 0
        self.apprentice: Apprentice = rollouts.novice.for_env(rollouts.example)
        count = min(max(len(seeds) // 4, 1), _MOST_HELD_OUT)
        self.seeds, self.held_out = seeds[:-count], seeds[-count:]
        self.cap = self.spending.max_expert_calls or 0
        self.trials = Trials.none()
        self.recordings: list[Episodes] = []
        self.alone: list[Played] = []
        self.helped: list[Played] = []
        #: The held-out episodes of the present apprentice.
        self.tests: dict[Way, Played] = {}
        self.episodes_played = 0
        # A question that was answered before takes no call.
        self._calls_a_request, self._guard_requests = 1.0, 0.0
        progress.expect(self.cap)

    @property
    def calls(self) -> int:
        return self.spending.expert_calls

    @property
    def round_calls(self) -> int:
        """What the next round should spend."""
        return min(max(int(_GROWTH * self.calls), _FEWEST_CALLS), self.cap - self.calls)

    @property
    def may_loop(self) -> bool:
        """Whether any observation has come twice in a round. If none has, a guard is of no use."""
        keys = (Observations.of_batch(each.observations).keys for each in self.recordings)
        return self.trials.has_looped or any(len(set(each)) < len(each) for each in keys)

    def next_seeds(self, calls_each: float, calls: float) -> list[int]:
        """For a round that spends about `calls`. It is at most as long as all before it."""
        most = min(max(self.episodes_played, 1), _LARGEST_ROUND)
        count = min(max(round(calls / max(calls_each, 1e-9)), 1), most)
        taken, self.seeds = self.seeds[:count], self.seeds[count:]
        self.episodes_played += len(taken)
        return taken

    def learn(self, episodes: Episodes, answers: list[Any] | None = None) -> None:
        self.apprentice, self.tests = self.apprentice.fit(episodes, answers), {}
        self.show_progress()

    def show_progress(self) -> None:
        note = f"alone {self.alone[-1].outcomes.env_returns.mean():.3g}" if self.alone else ""
        self._progress.advance(self.calls - self._shown, note)
        self._shown = self.calls

    def play(
        self, way: Way, seeds: list[int], budget: int | None = None
    ) -> tuple[Played, Episodes]:
        """The outcomes leave out any episode in which help was withheld. They count as trials."""
        calls, refused, asks = self.calls, self.spending.refused, way.level > 0 or way.guarded
        rule = HelpRule.from_parts(way.conditions(), Options(budget=budget))
        self.rollouts.use_novice(self.novice(way.trusting))
        outcomes, (episodes,) = self.rollouts.record(
            [rule], seeds, keep_observations=asks, prices=self.prices
        )
        if episodes.answered.any():
            self.recordings.append(episodes)
        outcomes = outcomes.judged(self._success_return).select(0)
        counts = (outcomes.answers == outcomes.requests) | (self.spending.refused == refused)
        counts &= outcomes.requests != budget
        rewards = episodes.rewards - episodes.costs + self.prices.cost * episodes.asked
        differs = episodes.actions != episodes.proposals
        by_step = step_figures(way, episodes.confidence, episodes.asked, differs, rewards)
        figures = np.add.reduceat(by_step, np.flatnonzero(episodes.steps == 0))
        self.trials = self.trials.then(way, self.apprentice.answers, figures[counts])
        if requests := outcomes.requests.sum():
            self._calls_a_request += ((self.calls - calls) / requests - self._calls_a_request) / 2
        if way.guarded:
            self._guard_requests = figures[:, 1].mean()
        return Played(calls, outcomes.select(counts)), episodes

    def calls_each(self, way: Way) -> float:
        """The calls that an episode is expected to take."""
        requests = self.trials.requests()[way.level] + way.guarded * self._guard_requests
        return float(self._calls_a_request * requests)

    def novice(self, trusting: bool) -> Apprentice:
        return self.apprentice if trusting else self.apprentice.replace(trust=0.0)

    def tested(self, way: Way) -> int:
        return len(self.tests[way].outcomes.lengths) if way in self.tests else 0

    def test(self, way: Way, total: int) -> None:
        """Play this way until it has had `total` of the held-out seeds."""
        if not (seeds := self.held_out[self.tested(way) : total]):
            return
        played = self.play(way, seeds)[0]
        if earlier := self.tests.get(way):
            played = earlier._replace(outcomes=Outcomes.joined([earlier.outcomes, played.outcomes]))
        if len(played.outcomes.lengths):
            self.tests[way] = played

    def measure_alone(self, total: int = CURVE_EPISODES, way: Way = ALONE) -> np.ndarray:
        """Add a point to the curve, or more episodes to its last one. Gives their returns."""
        if way in self.tests:
            self.alone.pop()
        self.test(way, total)
        self.alone.append(self.tests[way])
        self.show_progress()
        return self.tests[way].outcomes.env_returns

    def result(self, stopped: str, trials: Trials | None) -> Teaching:
        if not self.apprentice.answers:
            raise ValueError(
                "The expert gave no answer, so there was nothing to learn from. Check the expert."
            )
        novices = {trusting: self.novice(trusting) for trusting in (True, False)}
        found = Findings(novices, trials, self.may_loop, self.alone, self.helped, self.tests)
        episodes = Episodes.joined(self.recordings)
        return Teaching(episodes, self.calls, self.spending.env_steps, stopped, found, self.prices)


@contextmanager
def course_of(
    make_env: EnvSource,
    apprentice: Apprentice,
    expert: Any,
    options: RunOptions,
    *,
    max_expert_calls: int,
    seeds: Any,
    prices: Prices,
    success_return: float | None,
    used_seeds: Any = (),
) -> Iterator[Course]:
    """Checks the arguments, and keeps the envs open meanwhile."""
    spending = Spending(max_expert_calls=check_count("max_expert_calls", max_expert_calls))
    check_success_return(success_return)
    check_expert_given(expert)
    used = set(used_seeds)
    seeds = [seed for seed in dict.fromkeys(check_seeds(seeds)) if seed not in used]
    if len(seeds) < 2:
        raise ValueError(
            "Teaching needs seeds to learn from and others to test on, none of them played "
            "before. Give more, such as range(1000)."
        )
    quiet = options | {"progress": False}
    with (
        Rollouts(
            make_env, apprentice, expert, quiet, spending=spending, reuse_answers=True
        ) as ours,
        Progress("Expert calls", options.get("progress", False)) as progress,
    ):
        yield Course(ours, seeds, prices, success_return, progress)
