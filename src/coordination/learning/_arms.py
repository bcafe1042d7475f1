"""Choosing a threshold from few episodes: a bandit whose neighbouring arms inform each other."""

from typing import NamedTuple, Self

import numpy as np


class Arm(NamedTuple):
    """A way to ask, for a whole episode.

    Attributes:
        level: A probability of disagreement, or a gain counted in requests.
        position: From 0 for always asking to 1 for never.
        guarded: Whether it also asks in a loop.
    """

    score: str
    level: float
    position: float
    guarded: bool = False


_LEVELS = {
    "disagreement": (0.2, 0.5, 0.75, 0.9, 0.97, 0.995),
    "gain": (0.125, 0.25, 0.5, 1.0, 2.0, 4.0),
}
ALWAYS, NEVER = 0, 1
ARMS = (
    Arm("always", -np.inf, 0.0),
    Arm("never", np.inf, 1.0),
    *(
        Arm(score, level, (index + 1) / (len(levels) + 1), guarded)
        for score, levels in _LEVELS.items()
        for guarded in (False, True)
        for index, level in enumerate(levels)
    ),
)
#: For as long as there are no returns to go by.
FIRST_GUESS = ARMS.index(Arm("disagreement", 0.75, 3 / 7, guarded=True))

_POSITIONS = np.array([arm.position for arm in ARMS])
# The share of the expert's lead, and of its requests, that each arm is first taken to have.
_RETURN_TREND, _REQUEST_TREND = 1 - _POSITIONS**3, (1 - _POSITIONS) ** 2


def _prior_covariance() -> np.ndarray:
    """Of the departures from a trend. They vanish at the two ends, which define it."""
    scores, guards = np.array([a.score for a in ARMS]), np.array([a.guarded for a in ARMS])
    near = np.exp(-0.5 * ((_POSITIONS[:, None] - _POSITIONS) / 0.3) ** 2)
    alike = np.where(scores[:, None] == scores, 1, 0.5) * np.where(
        guards[:, None] == guards, 1, 0.8
    )
    size = np.sqrt(4 * _POSITIONS * (1 - _POSITIONS))
    return (near * alike + 0.03 * np.eye(len(ARMS))) * np.outer(size, size)


_DEPARTURES = _prior_covariance()


class Record(NamedTuple):
    """One entry for each episode so far, in order. `returns` lack the usual cost of requests."""

    arms: np.ndarray
    returns: np.ndarray
    requests: np.ndarray
    lengths: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0))

    def joined(self, other: "Record") -> "Record":
        return Record._make(np.concatenate(pair) for pair in zip(self, other, strict=True))

    def take(self, episodes: np.ndarray | slice) -> "Record":
        return Record._make(column[episodes] for column in self)

    def _mean_of(self, values: np.ndarray, arm: int) -> float:
        own = values[self.arms == arm]
        return float((own if len(own) else values).mean())

    @property
    def lead(self) -> float:
        """By how much the expert alone and the novice alone differ."""
        return abs(self._mean_of(self.returns, ALWAYS) - self._mean_of(self.returns, NEVER))

    @property
    def expert_length(self) -> float:
        return self._mean_of(self.lengths, ALWAYS)

    @property
    def scale(self) -> float:
        """The size of a return. It is 0 only if all returns are."""
        return max(abs(self._mean_of(self.returns, ALWAYS)), self.lead, float(self.returns.std()))

    def _smoothed(
        self, values: np.ndarray, trend: np.ndarray, departure: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's mean of `values`, and their covariance, by Gaussian process regression.

        Args:
            values: One an episode, of a size near 1.
            departure: How far from the trend between always and never an arm may lie.
        """
        # The networks improve, so an early episode says less about an arm that uses them.
        recency = (np.arange(1, len(values) + 1) / len(values)) ** 1.5
        weights = np.where(self.arms > NEVER, recency, 1.0)
        played, arms, counts = np.unique(self.arms, return_inverse=True, return_counts=True)
        totals = np.bincount(arms, weights)
        means = np.bincount(arms, weights * values) / totals
        squares = np.bincount(arms, weights * (values - means[arms]) ** 2)
        freedom = totals * (1 - 1 / counts)
        pooled = (squares.sum() + 2 * 0.2**2) / (freedom.sum() + 2)
        noise = (squares + 4 * pooled) / (freedom + 4) / totals

        ends = np.column_stack([trend, 1 - trend])
        prior = departure**2 * _DEPARTURES + 4 * ends @ ends.T
        smoother = np.linalg.solve(prior[np.ix_(played, played)] + np.diag(noise), prior[played]).T
        centre = values.mean()
        return centre + smoother @ (means - centre), prior - smoother @ prior[played]

    def estimates(self, values: np.ndarray, *, of_help: bool) -> np.ndarray:
        """Each arm's mean of any figure of the episodes, within the range that was seen.

        Args:
            of_help: Whether it counts something that only requests bring about.
        """
        size = max(abs(self._mean_of(values, ALWAYS)), float(values.std())) or 1.0
        trend, departure = (_REQUEST_TREND, 0.25) if of_help else (_RETURN_TREND, 0.3)
        means = size * self._smoothed(values / size, trend, departure)[0]
        if of_help:
            means[NEVER] = 0
        return means.clip(min(values.min(), 0), values.max())

    def beliefs(self, cost: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of each arm's return after cost, in units of `scale`."""
        length = self.expert_length
        scale = self.scale or cost * length or 1.0
        # Where nothing has been earned yet, any arm may be the one that does.
        spread = max(self.lead, float(self.returns.std()), 0.3 * scale) / scale
        returns, first = self._smoothed(self.returns / scale, _RETURN_TREND, 0.3 * spread)
        requests, second = self._smoothed(self.requests / length, _REQUEST_TREND, 0.25)
        price = cost * length / scale
        return returns - price * requests, first + price**2 * second

    def chances(self, cost: float, allowed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The probability that each allowed arm is the best, for Thompson sampling."""
        mean, covariance = self.beliefs(cost)
        if not cost:
            # Free help leaves nothing to save, so a mix must promise clearly more than one agent.
            mean[[ALWAYS, NEVER]] += 0.15
        root = np.linalg.cholesky(covariance + 1e-9 * covariance.max() * np.eye(len(ARMS)))
        # A little under the full doubt, because there are few episodes in which to profit.
        draws = mean + 0.8 * rng.standard_normal((500, len(ARMS))) @ root.T
        winners = np.where(allowed, draws, -np.inf).argmax(axis=1)
        return np.bincount(winners, minlength=len(ARMS)) / len(winners)
