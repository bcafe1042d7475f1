"""How much to ask: a bandit whose arms are thresholds on the confidence.

A trial is one episode under one arm. What an arm *costs* needs no model, since every trial shows
how often each threshold would have asked. What it *earns* is a Gaussian process: see `_prior`.
Arms are chosen by Thompson sampling from its posterior (GP-TS: Chowdhury and Gopalan, "On
Kernelized Multi-armed Bandits", 2017). The model of the expert improves meanwhile, so part of the
process drifts, and old trials fade (Bogunovic, Scarlett and Cevher, "Time-Varying Gaussian Process
Bandit Optimization", 2016).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

#: `calibrate` and `teach` prepare for these multiples of the price, for the sake of `at_cost`.
PRICE_RANGE = (0.35, 1.0, 2.0)
#: An apprentice proposes its best guess. A frozen novice may propose what is known to be wrong.
_THRESHOLDS = (-math.inf, 0.35, 0.55, 0.7, 0.85, 0.95, math.inf)
_FROZEN_THRESHOLDS = (-math.inf, 0.01, 0.05, 0.2, 0.5, 0.8, math.inf)
# The confidence `1 / (1 + gain)`, at gains of 4, 2, 1, 1/2 and 1/4 requests.
_GAIN_THRESHOLDS = (-math.inf, 1 / 5, 1 / 3, 1 / 2, 2 / 3, 4 / 5, math.inf)
# The gain says itself what a step between each two of those loses, in requests.
_GAINS_BETWEEN = (6, 3, 1.5, 0.75, 0.375, 0.03)
#: The confidence may hardly vary, and then one threshold never asks and the next always. So a level
#: between each two asks on this share of the steps that part them, at random.
SHARE_BETWEEN = 0.3
_TOP = 2 * (len(_THRESHOLDS) - 1)
# The columns of a trial's figures: see `step_figures`.
_RETURN, _STUCK, _FREED, _UNDER = 0, 1, 2, slice(3, None)
MOST_TRIALS = 512
# Thompson sampling uses this share of the standard deviation: there are few episodes to profit in.
_SPREAD, _DRAWS = 0.7, 256
# Until the returns say otherwise, a mistake costs as much as this many requests.
_MISTAKE = 3.0
# One that keeps the novice in a loop costs this many, or this share of the returns' spread.
_LOOP, _LOOP_LOSS = 10.0, 0.5
# Stages of learning are counted as if so many answers had been known from the start.
_FIRST_ANSWERS = 30


class Arm(NamedTuple):
    """How to ask, for one episode.

    Attributes:
        level: How readily it asks, from 0 (never) to 12 (always). Even ones are thresholds.
        guarded: Whether it also asks in a loop.
        trusting: Whether an apprentice's lessons may overrule its novice.
    """

    level: int
    guarded: bool = False
    trusting: bool = True


ALONE, ALWAYS, NOVICE = Arm(0), Arm(_TOP), Arm(0, trusting=False)
#: For as long as there are no returns to go by.
FIRST_GUESS = Arm(6)
ARMS = (*(Arm(level, guard) for guard in (False, True) for level in range(_TOP)), ALWAYS, NOVICE)
_LEVEL, _GUARDED, _TRUSTING = np.array(ARMS).T


class _Shape(NamedTuple):
    """How the return may fall as an arm asks less: see `_prior`."""

    #: How much an arm's place rests on its level, and not on the mistakes that it leaves.
    by_level: float
    power: float
    #: The departure's variance and length scale.
    variance: float
    reach: float


# A frozen novice's few surest mistakes may lose more than all the rest, so its return may hold up
# long and then drop sharply.
_SMOOTH, _SHARP = _Shape(0.0, 1.5, 0.03, 0.3), _Shape(0.5, 2.0, 0.2, 0.15)


class Posterior(NamedTuple):
    """The mean and covariance of each of `ARMS`' returns after cost, in units of `unit`."""

    mean: np.ndarray
    covariance: np.ndarray
    unit: float
    #: The return that a mean of 0 stands for.
    centre: float


def deviation(values: np.ndarray, ddof: int = 0) -> float:
    """The standard deviation, also of values whose squares would overflow or vanish."""
    exponent = np.frexp(np.abs(values).max())[1]
    return float(np.ldexp(np.ldexp(values, -exponent).std(ddof=ddof), exponent))


@dataclass(frozen=True, eq=False)
class Bandit:
    """The latest trials, one row each, and what they say of the arms. It never changes.

    Attributes:
        thresholds: Those of the even levels.
        numbers: How many trials came before each.
        arms: The fields of the arm that it was played with.
        answers: How many the model of the expert had learned from.
        figures: The sums of its `step_figures`. A return that was not its arm's doing is NaN.
    """

    thresholds: np.ndarray = field(default_factory=lambda: np.array(_THRESHOLDS))
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    arms: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    answers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    figures: np.ndarray = field(default_factory=lambda: np.zeros((0, 3 + len(_THRESHOLDS))))

    @classmethod
    def for_frozen_novice(cls) -> Self:
        return cls(np.array(_FROZEN_THRESHOLDS))

    @classmethod
    def for_gain(cls) -> Self:
        return cls(np.array(_GAIN_THRESHOLDS))

    @property
    def total(self) -> int:
        """How many trials there have ever been."""
        return int(self.numbers[-1]) + 1 if len(self.numbers) else 0

    @property
    def returns(self) -> np.ndarray:
        return self.figures[:, _RETURN]

    @property
    def has_looped(self) -> bool:
        """Whether a guard has ever had cause to ask."""
        return bool(self.figures[:, _STUCK].any())

    def bounds(self, level: Any) -> tuple[Any, Any]:
        """A level asks under the first threshold, and on `SHARE_BETWEEN` under the second."""
        return self.thresholds[level // 2], self.thresholds[(level + 1) // 2]

    def step_figures(
        self, levels: Any, confidence: np.ndarray, stuck: Any, corrected: Any, rewards: np.ndarray
    ) -> np.ndarray:
        """What each step adds to its trial.

        Args:
            stuck: Whether the episode is in a loop.
            corrected: Whether the expert was asked, and acted otherwise than the proposal.
            rewards: Without the usual cost of a request, but with any other charge.

        Returns:
            One row a step: the reward, whether only a guard would ask, whether that changed the
            action, and whether each threshold would ask. The last one counts the steps.
        """
        stuck = stuck & (confidence >= self.bounds(levels)[1])
        under = confidence[:, None] < self.thresholds
        return np.concatenate([np.array([rewards, stuck, stuck & corrected]).T, under], axis=1)

    def after(self, arms: Any, answers: Any, figures: np.ndarray) -> Self:
        """With more trials. Where there are too many, the most played arms give up their oldest."""
        count = len(figures)
        more = replace(
            self,
            numbers=np.append(self.numbers, self.total + np.arange(count)),
            arms=np.vstack([self.arms, np.broadcast_to(np.reshape(arms, (-1, 3)), (count, 3))]),
            answers=np.append(self.answers, np.broadcast_to(answers, count)),
            figures=np.vstack([self.figures, figures]),
        )
        if len(more.numbers) <= MOST_TRIALS:
            return more
        groups = np.where(np.isnan(more.returns), len(ARMS), more.played)
        is_own = groups[:, None] == np.arange(len(ARMS) + 1)
        later = is_own[::-1].cumsum(axis=0)[::-1][is_own]
        return more.take(np.sort(np.argsort(later, kind="stable")[:MOST_TRIALS]))

    def after_play(
        self, arm: Arm, episodes: Any, answers: int, cost: float, counts: Any = True
    ) -> Self:
        """With a trial for each of these recorded `Episodes`, which were charged `cost`.

        Those that `counts` leaves out show how often each level would ask, but no return.
        """
        asked, starts = episodes.asked, np.flatnonzero(episodes.steps == 0)
        differs = (episodes.actions != episodes.proposals).reshape(len(asked), -1).any(axis=1)
        rewards = episodes.rewards - episodes.costs + cost * asked
        stuck = asked & arm.guarded
        figures = self.step_figures(arm.level, episodes.confidence, stuck, differs, rewards)
        figures = np.add.reduceat(figures, starts)
        figures[:, _RETURN] = np.where(counts, figures[:, _RETURN], np.nan)
        return self.after(arm, answers, figures)

    def joined(self, other: "Bandit") -> Self:
        return self.after(other.arms, other.answers, other.figures)

    def with_returns(self, returns: np.ndarray) -> Self:
        return replace(self, figures=np.column_stack([returns, self.figures[:, 1:]]))

    def take(self, trials: Any) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[trials] for f in fields(self)[1:]})

    @cached_property
    def played(self) -> np.ndarray:
        """Each trial's place in `ARMS`."""
        return (self.arms[:, None] == np.array(ARMS)).all(axis=2).argmax(axis=1)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many returns there are of each of `ARMS`."""
        return np.bincount(self.played[~np.isnan(self.returns)], minlength=len(ARMS))

    def requests(self, arm: Arm) -> float:
        """How often it would now ask in an episode."""
        return float(self._requests[ARMS.index(arm)])

    @cached_property
    def _requests(self) -> np.ndarray:
        return self._requests_by_level[_LEVEL] + _GUARDED * self._guard_means(_STUCK)

    @cached_property
    def _requests_by_level(self) -> np.ndarray:
        under = self.figures[:, _UNDER]
        # One episode that runs in circles must not count for ten.
        under = under * np.minimum(2 * np.median(under[:, -1]) / under[:, -1:], 1)
        between = under[:, :-1] + SHARE_BETWEEN * np.diff(under)
        under = np.insert(under, range(1, len(self.thresholds)), between, axis=1)
        levels = self.arms[:, :1]
        if (shown := levels[:, 0] == _TOP).any():
            # More help would have cut a long wander short, to about the expert's own length.
            shorter = under * np.minimum(under[shown, -1].mean() / under[:, -1:], 1)
            under = np.minimum(under, np.maximum(shorter, np.take_along_axis(under, levels, 1)))
        return np.maximum.accumulate(self.means(under, self.arms[:, 2] + 1e-9))

    def _guard_means(self, column: int) -> np.ndarray:
        return self.means(self.figures[:, [column]], self.arms[:, 1])[_LEVEL]

    def means(self, values: np.ndarray, weights: Any = 1) -> np.ndarray:
        """Of a column of figures for each level, mostly over the latest trials at levels nearby."""
        recency = np.exp(4 * self._stages + (self.numbers - self.total) / (4 + self.total / 4))
        near = (recency * weights)[:, None] * 0.7 ** abs(self.arms[:, :1] - np.arange(_TOP + 1))
        return (near * values).sum(axis=0) / near.sum(axis=0).clip(1e-300)

    @cached_property
    def _stages(self) -> np.ndarray:
        """The logarithm of the share of today's answers that each trial's model had."""
        return np.log((self.answers + _FIRST_ANSWERS) / (self.answers.max() + _FIRST_ANSWERS))

    def _risks(self) -> np.ndarray:
        """The mistakes that a step between each two thresholds is expected to make."""
        if tuple(self.thresholds) == _GAIN_THRESHOLDS:
            return np.array(_GAINS_BETWEEN) / _MISTAKE
        risks = 1 - np.convolve(self.thresholds.clip(0, 1), [0.5, 0.5], "valid")
        # Confidences above the last threshold crowd towards 1.
        return risks * [1, 1, 1, 1, 1, 0.4]

    def posterior(self, cost: float, charged: float = 1.0, may_drop: bool = False) -> Posterior:
        """Gaussian process regression on the returns, less the share `charged` of the cost.

        `may_drop` allows for a cliff between two levels. That suits a final estimate, but while
        it plays, Thompson sampling would pay for looking over the edge.
        """
        known = ~np.isnan(self.returns)
        values, played, counts = self.returns[known], self.played[known], self.counts
        least = max(0.3 * cost * self._requests_by_level[-1], 1e-6 * np.abs(values).max())
        centre, unit = values.mean(), max(deviation(values), least) or 1.0
        values = (values - centre) / unit

        # A few equal returns do not prove that there is no noise. So each arm's is drawn towards
        # the pooled noise by eight imagined trials, and that towards 1/2 by two.
        means = np.bincount(played, values, len(ARMS)) / np.maximum(counts, 1)
        squares = np.bincount(played, (values - means[played]) ** 2, len(ARMS))
        freedom = np.maximum(counts - 1, 0)
        noise = (squares + 8 * (squares.sum() + 1) / (freedom.sum() + 2)) / (freedom + 8)

        # One arm's trials at about one stage are one observation. The arms as they are now follow.
        keys = played - len(ARMS) * np.rint(8 * self._stages[known]).astype(np.int64)
        groups, members, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        arms = np.append(groups % len(ARMS), np.arange(len(ARMS)))
        stages = np.append(groups // len(ARMS) / -8, np.zeros(len(ARMS)))
        seen, now = slice(len(groups)), slice(len(groups), None)

        mistakes = np.diff(self._requests_by_level) * self._risks().repeat(2)
        shape = _SHARP if may_drop else _SMOOTH
        expected, lasting, drifting = _prior(
            mistakes, self._guard_means(_FREED), cost / unit, shape
        )
        pairs = np.ix_(arms, arms)
        prior = lasting[pairs] + drifting[pairs] * np.exp(-np.abs(stages[:, None] - stages))
        # The confidence that rests on the first few answers may mislead any threshold.
        rawness = np.exp(-stages) * _FIRST_ANSWERS / (self.answers.max() + _FIRST_ANSWERS)
        rawness *= ((_LEVEL < _TOP) * _TRUSTING)[arms]
        observed = prior[seen, seen] + np.diag(noise[arms[seen]] / sizes + rawness[seen] ** 2)
        smoother = np.linalg.solve(observed, prior[seen, now]).T
        mean = expected + smoother @ (np.bincount(members, values) / sizes - expected[arms[seen]])
        mean -= charged * cost * self._requests / unit
        return Posterior(mean, prior[now, now] - smoother @ prior[seen, now], unit, float(centre))

    def hopes(self, cost: float, optimism: float) -> np.ndarray:
        """Each of `ARMS`' posterior mean, plus `optimism` standard deviations, in rewards."""
        mean, covariance, unit, centre = self.posterior(cost)
        return centre + unit * (mean + optimism * np.sqrt(covariance.diagonal().clip(0)))

    def best_arm(self, cost: float, optimism: float = 0.0, among: Sequence[Arm] = ARMS) -> Arm:
        if not self.counts.any():
            return FIRST_GUESS
        hopes = self.hopes(cost, optimism)
        return max(among, key=lambda arm: hopes[ARMS.index(arm)])

    def draws(self, cost: float, charged: float, rng: np.random.Generator) -> np.ndarray:
        """Samples of all `ARMS`' returns after cost, in rewards, for Thompson sampling."""
        mean, covariance, unit, centre = self.posterior(cost, charged)
        root = np.linalg.cholesky(covariance + 1e-8 * np.eye(len(ARMS)))
        return centre + unit * (mean + _SPREAD * rng.standard_normal((_DRAWS, len(ARMS))) @ root.T)

    def get_state(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        """Apprentices of format 1 have no thresholds, and call their arms ways."""
        if "ways" in state:
            thresholds = np.array([-math.inf, 0.35, 0.55, 0.7, 0.85, 0.95, math.inf])
            state = {**state, "thresholds": thresholds, "arms": state["ways"]}
        return cls(*(state[each.name] for each in fields(cls)))


def chances(
    bandits: Sequence[Bandit], is_open: np.ndarray, cost: float, charged: float = 1.0
) -> np.ndarray:
    """The probability that Thompson sampling takes each arm, of one bandit after the other."""
    rng = np.random.default_rng(bandits[0].total)
    draws = np.hstack([each.draws(cost, charged, rng) for each in bandits])
    winners = np.where(is_open, draws, -np.inf).argmax(axis=1)
    return np.bincount(winners, minlength=len(is_open)) / _DRAWS


def _prior(
    mistakes: np.ndarray, freed: np.ndarray, cost: float, shape: _Shape
) -> tuple[np.ndarray, ...]:
    """The arms' mean returns, and the covariances of the part that lasts and the one that drifts.

    In units of the returns' spread, an arm earns

        level - stake * loss - looping * loops - gap * set_aside + departure + noise

    - `level` is common to all, and next to unknown.
    - `loss` grows with the share of the mistakes that the arm leaves uncorrected, from 0 to 1.
      `stake` is what all of them lose. The expert is expected to be the better agent, but may
      turn out to be the worse.
    - `loops` is what going without a guard is expected to lose, and `looping` is about 1.
    - `gap` is what the lessons are worth beyond that, for the arm that sets them aside.
    - `departure` is smooth: a squared-exponential kernel over the uncorrected share.

    The departure drifts, and so does half of the variance of `stake` and `looping`: between
    models of n and of m > n answers, those are correlated by n / m.

    Args:
        mistakes: How many an episode has among the steps that each level adds to the one below.
        freed: For each arm, how often a guard changes the action in an episode.
    """
    left = (1 - np.append(0, mistakes.cumsum()) / mistakes.sum()).clip(0)[_LEVEL]
    left = (left + shape.by_level * (1 - _LEVEL / _TOP - left)) * _TRUSTING
    loss, stake = left**shape.power, max(_MISTAKE * cost * mistakes.sum(), 0.3)
    loops = np.minimum(freed * max(_LOOP * cost, _LOOP_LOSS), _MISTAKE * cost * freed + 2)
    loops = (loops + 0.003) * (1 - _GUARDED) * (_LEVEL < _TOP) * _TRUSTING
    set_aside = 1.0 - _TRUSTING
    mean = -stake * loss - loops - (0.3 + stake) * set_aside

    level, gap = 4, (2 + stake**2) * np.diag(set_aside)
    slopes = (0.3 + 0.25 * stake**2) * np.outer(loss, loss) + 0.15 * np.outer(loops, loops)
    near = np.exp(-0.5 * ((left[:, None] - left) / shape.reach) ** 2)
    departure = shape.variance * near * np.sqrt(np.outer(left, left))
    return mean, level + slopes + gap, slopes + departure
