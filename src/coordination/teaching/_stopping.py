"""What `teach` has measured of the expert and the apprentice, and whether it may stop."""

import math
from typing import NamedTuple

import numpy as np

from coordination.learning import deviation
from coordination.rollouts import Outcomes

# The apprentice is as good as the expert when it is within this share of the expert's return.
_NEAR = 0.02
# Nothing is said of the expert's return before it has played so many episodes alone.
DEMONSTRATIONS = 4
# It has stopped learning when twice the answers leave this share of its uncertainty, and four times
# the answers have not raised its return.
_PLATEAU = 0.92
# Or when it stays unsure, and those answers have moved its return by under this share of its gain.
_SLIGHT_GAIN = 0.1
# Under this much uncertainty, a plateau needs no explanation.
_LITTLE_UNCERTAINTY = 0.1


class Check(NamedTuple):
    """A point of the curve."""

    calls: int
    episodes: int
    alone: Outcomes
    #: The share of its steps at which the apprentice expected to be wrong, when it had help.
    uncertainty: float


def lead(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """By how much the first mean is higher, and the standard error of that."""
    spreads = [deviation(each, ddof=1) if len(each) > 1 else None for each in (first, second)]
    # A single episode is taken to vary as the others do.
    widest = max((each for each in spreads if each is not None), default=0.0)
    errors = (
        (widest if spread is None else spread) / math.sqrt(len(each))
        for spread, each in zip(spreads, (first, second), strict=True)
    )
    return float(first.mean() - second.mean()), math.hypot(*errors)


def falls_short(
    alone: Outcomes, expert: Outcomes, untaught: Outcomes | None, errors: float
) -> bool:
    """Whether it is over 2% under the expert, once so many standard errors are added to its lead.

    That is by the return, or by the success rate if there is one: a failure may earn more.
    """
    level = expert.env_returns.mean()
    gain = 0 if untaught is None else level - untaught.env_returns.mean()
    ahead, error = lead(alone.env_returns, expert.env_returns)
    if ahead + errors * error < -_NEAR * max(abs(level), abs(gain)):
        return True
    ahead, error = lead(_wins(alone), _wins(expert))
    return ahead + errors * error < -_NEAR


def _wins(outcomes: Outcomes) -> np.ndarray:
    return (outcomes.successes == 1).astype(float)


def is_outplayed(expert: Outcomes, untaught: Outcomes | None) -> bool:
    """Whether the novice itself is clearly the better agent."""
    if untaught is None or min(expert.episodes, untaught.episodes) < DEMONSTRATIONS:
        return False
    ahead, error = lead(untaught.env_returns, expert.env_returns)
    return ahead > 3 * error and _wins(untaught).mean() >= _wins(expert).mean()


def plateau(checks: list[Check], untaught: Outcomes | None) -> str | None:
    """The reason to stop, if many more answers have made it no better."""
    now, returns = checks[-1], checks[-1].alone.env_returns
    half, quarter = ([each for each in checks if k * each.calls <= now.calls] for k in (2, 4))
    if not quarter:
        return None
    leads = [lead(returns, each[-1].alone.env_returns) for each in (half, quarter)]
    is_unsure = now.uncertainty > _LITTLE_UNCERTAINTY
    hint = ". The expert may see more than the novice, or choose at random" * is_unsure
    is_better = any(gain > error for gain, error in leads)
    if not is_better and now.uncertainty > _PLATEAU * half[-1].uncertainty:
        return f"more answers made it neither better nor surer{hint}"
    # Where answers cannot be learned, both figures wander, and either may seem to improve.
    gained = 0.0 if untaught is None else returns.mean() - untaught.env_returns.mean()
    is_slight = all(abs(gain) + error < _SLIGHT_GAIN * gained for gain, error in leads)
    if is_unsure and is_slight and len(returns) >= DEMONSTRATIONS:
        return f"more answers made it hardly any better{hint}"
    return None
