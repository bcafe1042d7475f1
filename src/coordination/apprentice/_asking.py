"""When an apprentice asks: some ways to, and a bandit that chooses among them by their returns."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from coordination.learning import deviation
from coordination.rules import AutoSettings, Condition, ExactStall, make_score

# Thresholds on the confidence, from never asking to always. Saved trials depend on them.
_THRESHOLDS = np.array([-math.inf, 0.35, 0.55, 0.7, 0.85, 0.95, math.inf])
# The confidence may hardly vary, and then one threshold never asks and the next always. So a level
# between each two asks on this share of the steps that part them, at random.
_SHARE_BETWEEN = 0.3
_TOP = 2 * (len(_THRESHOLDS) - 1)
# How much a step between two thresholds adds to the mistakes of an episode.
_RISKS = np.array([0.8, 0.55, 0.37, 0.22, 0.1, 0.01])
# Until the returns say otherwise, a mistake costs as much as this many requests.
_FIRST_GAIN = 3.0
# One that keeps the apprentice in a loop costs this many, or this share of the returns' spread.
_LOOP_GAIN, _LOOP_LOSS = 10.0, 0.5
_MOST_TRIALS = 512
# A request is first charged a small part of its cost, since the answer serves all later episodes
# too. After this many episodes it is charged half.
_INVESTING_EPISODES = 32
# Thompson sampling uses less than the full doubt: there are few episodes in which to profit.
_DOUBT = 0.7


class Way(NamedTuple):
    """A way to ask.

    Attributes:
        level: How readily it asks, from 0 (never) to 12 (always). Even ones are thresholds.
        guarded: Whether it also asks in a loop.
        trusting: Whether the lessons may overrule the novice.
    """

    level: int
    guarded: bool = False
    trusting: bool = True

    def conditions(self, patience: int = AutoSettings.patience) -> list[Condition]:
        """Those of its rule.

        Args:
            patience: The guard asks after this many steps without a new observation.

        Returns:
            The threshold, and the guard, which never holds if the way has none.
        """
        low, high = _THRESHOLDS[[self.level // 2, (self.level + 1) // 2]].tolist()
        ties: Any = {"tie_threshold": high, "tie_share": _SHARE_BETWEEN} if high > low else {}
        return [
            Condition(make_score("confidence"), low, **ties),
            Condition(ExactStall(), 0.5 - patience if self.guarded else -math.inf),
        ]


ALONE, ALWAYS, NOVICE = Way(0), Way(_TOP), Way(0, trusting=False)
_WAYS = (*(Way(level, guard) for guard in (False, True) for level in range(_TOP)), ALWAYS, NOVICE)
_LEVEL, _GUARDED, _TRUSTING = np.array(_WAYS).T
#: For as long as there are no returns to go by.
FIRST_GUESS = Way(6)
# The first episodes show what the two agents earn.
_OPENING = (FIRST_GUESS, ALWAYS, Way(8, True), Way(8, True), NOVICE)


def step_figures(
    way: Way, confidence: np.ndarray, asked: np.ndarray, differs: np.ndarray, rewards: np.ndarray
) -> np.ndarray:
    """What each step adds to its episode's trial.

    Args:
        way: The way that was played.
        confidence: The apprentice's, at each step.
        asked: Whether each step asked.
        differs: Where the executed action is not the proposal, with a row for each step.
        rewards: Without the usual cost of a request, but with any other charge.

    Returns:
        One row a step: the reward, whether the guard asked, whether that changed the action, and
        whether each threshold would have asked.
    """
    doubts = confidence[:, None] < _THRESHOLDS
    by_guard = asked & ~doubts[:, (way.level + 1) // 2]
    changed = by_guard & differs.reshape(len(asked), -1).any(axis=1)
    return np.column_stack([rewards, by_guard, changed, doubts])


class Trials(NamedTuple):
    """How the latest episodes went, with one row for each.

    Attributes:
        numbers: How many came before it.
        ways: The fields of the way that it was played in.
        answers: How many the apprentice had learned from.
        figures: The sums of its `step_figures`.
    """

    numbers: np.ndarray
    ways: np.ndarray
    answers: np.ndarray
    figures: np.ndarray

    @classmethod
    def none(cls) -> Self:
        """The trials before the first episode."""
        empty = np.zeros(0, np.int64)
        return cls(empty, np.zeros((0, 3), np.int64), empty, np.zeros((0, 3 + len(_THRESHOLDS))))

    @property
    def total(self) -> int:
        """How many there have ever been."""
        return int(self.numbers[-1]) + 1 if len(self.numbers) else 0

    @property
    def has_looped(self) -> bool:
        """Whether the guard has ever asked."""
        return bool(self.figures[:, 1].any())

    def then(self, way: Way, answers: int, figures: np.ndarray) -> "Trials":
        """These trials, and some more.

        Args:
            way: The way in which the new ones were played.
            answers: How many the apprentice had learned from.
            figures: One row for each.

        Returns:
            The latest of them all.
        """
        count = len(figures)
        new = self.total + np.arange(count), np.tile(way, (count, 1)), np.full(count, answers)
        pairs = zip(self, (*new, figures), strict=True)
        return Trials._make(np.concatenate(pair)[-_MOST_TRIALS:] for pair in pairs)

    def next_way(self, cost: float) -> Way:
        """The way to play next while learning, by Thompson sampling.

        Args:
            cost: Of a request.

        Returns:
            Each way about as often as it is likely to be the best.
        """
        if self.total < len(_OPENING):
            return _OPENING[self.total]
        mean, covariance = self._beliefs(cost, self.total / (self.total + _INVESTING_EPISODES))
        root = np.linalg.cholesky(covariance + 1e-8 * np.eye(len(_WAYS)))
        noise = np.random.default_rng(self.total).standard_normal(len(_WAYS))
        return _WAYS[(mean + _DOUBT * root @ noise).argmax()]

    def best_way(self, cost: float, optimism: float = 0.0, may_loop: bool = True) -> Way:
        """The way that is expected to earn most with the latest lessons.

        Args:
            cost: Of a request.
            optimism: Standard deviations to add to each way's expected return.
            may_loop: If False, the ways with a guard are left out.

        Returns:
            That way.
        """
        if not self.total:
            return FIRST_GUESS
        mean, covariance = self._beliefs(cost)
        hopes = mean + optimism * np.sqrt(covariance.diagonal().clip(0))
        return _WAYS[np.where(_GUARDED * (not may_loop), -np.inf, hopes).argmax()]

    def requests(self) -> np.ndarray:
        """How often each level would now ask in an episode, whatever the way that showed it."""
        doubts = self.figures[:, 3:]
        # One episode that runs in circles must not count for ten.
        doubts = doubts * np.minimum(2 * np.median(doubts[:, -1]) / doubts[:, -1:], 1)
        between = doubts[:, :-1] + _SHARE_BETWEEN * np.diff(doubts)
        doubts = np.insert(doubts, range(1, len(_THRESHOLDS)), between, axis=1)
        levels = self.ways[:, :1]
        if (shown := levels[:, 0] == _TOP).any():
            # More help would have cut a long wander short, to about the expert's own length.
            shorter = doubts * np.minimum(doubts[shown, -1].mean() / doubts[:, -1:], 1)
            doubts = np.minimum(doubts, np.maximum(shorter, np.take_along_axis(doubts, levels, 1)))
        return np.maximum.accumulate(self._means(doubts, self.ways[:, 2] + 1e-9))

    def _means(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For each level, mostly over the latest trials at levels near it."""
        recency = np.exp(4 * self._stages() + (self.numbers - self.total) / (4 + self.total / 4))
        weights = (recency * counts)[:, None] * 0.7 ** abs(self.ways[:, :1] - np.arange(_TOP + 1))
        return (weights * values).sum(axis=0) / weights.sum(axis=0).clip(1e-300)

    def _stages(self) -> np.ndarray:
        """How far each trial's lessons were from the latest, as the logarithm of a share."""
        return np.log((self.answers + 30) / (self.answers[-1] + 30))

    def _beliefs(self, price: float, charged: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of each way's return after cost, in units of their spread.

        What a threshold asks shows in every episode. What it earns is a Gaussian process over the
        ways and the stages of learning. Only the share `charged` of the price is taken off.
        """
        requests, values = self.requests(), self.figures[:, 0]
        least = max(0.3 * price * requests[-1], 1e-6 * np.abs(values).max())
        unit = max(deviation(values), least) or 1.0
        values = (values - values.mean()) / unit
        played = (self.ways[:, None] == np.array(_WAYS)).all(axis=2).argmax(axis=1)

        # A few equal returns do not prove that there is no noise.
        counts = np.bincount(played, minlength=len(_WAYS))
        means = np.bincount(played, values, len(_WAYS)) / np.maximum(counts, 1)
        squares = np.bincount(played, (values - means[played]) ** 2, len(_WAYS))
        freedom = np.maximum(counts - 1, 0)
        noise = (squares + 8 * (squares.sum() + 1) / (freedom.sum() + 2)) / (freedom + 8)

        keys = np.column_stack([played, np.rint(8 * self._stages())]).astype(np.int64)
        groups, members, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        ways = np.append(groups[:, 0], np.arange(len(_WAYS)))
        stages = np.append(groups[:, 1] / 8, np.zeros(len(_WAYS)))
        by_guard, changed = (self._means(self.figures[:, [i]], self.ways[:, 1]) for i in (1, 2))
        expected, lasting, changing = _prior(requests, changed, price / unit)
        pairs, seen = np.ix_(ways, ways), len(groups)
        prior = lasting[pairs] + changing[pairs] * np.exp(-np.abs(stages[:, None] - stages))
        # The confidence that rests on the first few answers may mislead any threshold.
        rawness = np.exp(-stages[:seen]) * 30 / (self.answers[-1] + 30)
        rawness *= (_LEVEL < _TOP)[ways[:seen]] * _TRUSTING[ways[:seen]]
        observed = prior[:seen, :seen] + np.diag(noise[ways[:seen]] / sizes + rawness**2)
        smoother = np.linalg.solve(observed, prior[:seen, seen:]).T
        surprises = np.bincount(members.ravel(), values) / sizes - expected[ways[:seen]]
        asks = requests[_LEVEL] + _GUARDED * by_guard[_LEVEL]
        mean = expected + smoother @ surprises - charged * price * asks / unit
        return mean, prior[seen:, seen:] - smoother @ prior[:seen, seen:]


def _prior(requests: np.ndarray, changed: np.ndarray, price: float) -> tuple[np.ndarray, ...]:
    """The ways' mean returns, and the covariances of what lasts and what the lessons change.

    Until the returns say otherwise, the expert is the better agent, and a guard is worth having
    as far as its requests have `changed` the action.
    """
    mistakes = np.diff(requests) * _RISKS.repeat(2)
    # The share of the apprentice's mistakes that each way leaves uncorrected.
    left = (1 - np.append(0, mistakes.cumsum()) / mistakes.sum()).clip(0)[_LEVEL] * _TRUSTING
    loss, at_stake = left**1.5, max(_FIRST_GAIN * price * mistakes.sum(), 0.3)
    loops = np.minimum(changed * max(_LOOP_GAIN * price, _LOOP_LOSS), 3 * price * changed + 2)
    loops = (loops[_LEVEL] + 0.003) * (1 - _GUARDED) * (_LEVEL < _TOP) * _TRUSTING
    alike = np.exp(-0.5 * ((left[:, None] - left) / 0.3) ** 2) * np.sqrt(np.outer(left, left))
    shared = (0.3 + 0.25 * at_stake**2) * np.outer(loss, loss) + 0.15 * np.outer(loops, loops)
    mean = -at_stake * loss - loops - (0.3 + at_stake) * (1 - _TRUSTING)
    lasting = 4 + shared + (2 + at_stake**2) * np.diag(1.0 - _TRUSTING)
    return mean, lasting, shared + 0.03 * alike
