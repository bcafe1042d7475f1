"""Where `teach` asks while it learns: the calls must last, and go to states that differ."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from coordination._observations import Observations
from coordination.core import Episodes
from coordination.learning import ALWAYS, Arm, Bandit
from coordination.rules import (
    Condition,
    HelpRule,
    Options,
    Score,
    StepBatch,
    arm_conditions,
    make_score,
)

#: These ask where the confidence is under 0.35 to 0.95, and in a loop.
UNCERTAIN_ARMS = tuple(Arm(level, guarded=True) for level in range(3, 11))
#: These also ask where the apprentice is sure.
EVERY_ARM = (*UNCERTAIN_ARMS, Arm(11, guarded=True), ALWAYS)
_LONGEST_LAG, _SHORT_EPISODE = 4, 32


class Pace(NamedTuple):
    """It asks where `arm` would, but leaves about `gap` steps from one request to the next."""

    arm: Arm
    gap: float = 1.0

    def rule(self, bandit: Bandit, budget: int | None = None) -> HelpRule:
        threshold, *guard = arm_conditions(bandit, self.arm, confidence := make_score("confidence"))
        conditions = [threshold]
        if self.gap > 1:
            # A recording keeps the first condition's score, and the bandit reads that.
            # An infinite threshold would ask whatever the score.
            low, high = np.minimum(bandit.bounds(self.arm.level), 2).tolist()
            ties: Any = {"tie_threshold": high, "tie_share": threshold.tie_share}
            spaced = Condition(_Spaced(self.gap), low, **(ties if high > low else {}))
            conditions = [Condition(confidence, -math.inf), spaced]
        return HelpRule._from_parts([*conditions, *guard], Options(budget=budget))


class _Spaced(Score):
    """The confidence, or certainty soon after a request."""

    uses_requests, uses_value, uses_samples, _gets_copies = True, False, False, False

    def __init__(self, gap: float) -> None:
        self.gap = gap

    def step(self, batch: StepBatch, memories: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        # The pause varies, or it could hide the same step of every episode.
        since, pause = batch.steps_since_request, self.gap * (0.25 + 1.5 * batch.uniforms())
        is_early = (since < pause) & (since <= batch.steps)
        assert batch.confidence is not None
        return np.where(is_early, np.inf, batch.confidence), memories


def pace_for(aim: float, calls: dict[Arm, float], lag: int, length: float, least: int = 0) -> Pace:
    """The pace that is expected to take `aim` calls an episode.

    Args:
        calls: What each arm would take without pauses.
        lag: Of so many steps in doubt, one is worth a request.
        length: Of an episode.
        least: The lowest level for a short episode, whatever that takes.
    """
    arm = min(calls, key=lambda arm: abs(calls[arm] - lag * aim))
    # In a short episode each answer may matter, and without them it would not get on.
    gap = min(calls[arm] / aim, max(lag, length / _SHORT_EPISODE))
    if gap >= 1.5:
        return Pace(arm, gap)
    is_short = length < 1.5 * _SHORT_EPISODE
    return Pace(arm._replace(level=max(arm.level, least)) if is_short else arm)


def answer_lag(shown: Episodes) -> int:
    """After how many steps the expert's action is half as new as one from anywhere, up to 4.

    Answers that are closer together than this teach little more than one of them.
    """
    actions = shown.actions.reshape(len(shown), -1).astype(np.float64)
    is_box = isinstance(shown.action_space, spaces.Box)
    actions /= np.where(is_box & (actions.std(axis=0) > 0), actions.std(axis=0), 1)

    def difference(rows: np.ndarray, others: np.ndarray) -> float:
        steps = actions[rows] - actions[others]
        return float((steps**2 if is_box else steps != 0).sum() / max(len(rows), 1))

    rows = np.flatnonzero(shown.answered)
    anywhere = difference(rows, np.random.default_rng(0).permutation(rows))
    for lag in range(1, _LONGEST_LAG):
        later = rows[shown.steps[rows] >= lag]
        if difference(later, later - lag) >= anywhere / 2:
            return lag
    return _LONGEST_LAG


def repeats_are_loops(shown: Episodes) -> bool:
    """Not if the expert's own episode mostly shows what it has shown before.

    A loop guard heeds no pace, so there it would spend all the calls at once.
    """
    return 3 * len(set(Observations.of_batch(shown.observations).keys)) > len(shown)
