"""`teach`: ask where the apprentice is unsure, learn, and in the end choose a rule by returns."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Unpack

from coordination._files import PathLike
from coordination._prices import Prices
from coordination.apprentice import Apprentice
from coordination.core import Episodes
from coordination.learning import ALWAYS, PRICE_RANGE, Arm
from coordination.rollouts import EnvSource, RunOptions
from coordination.teaching._course import Course, course_of
from coordination.teaching._result import Measurement, Teaching
from coordination.teaching._tutor import CAUGHT_UP, Tutor

# This share of the cap is kept for choosing the rule, in this many plays. Where help is free, there
# is little to choose.
_CHOOSING_SHARE, _FREE_CHOOSING_SHARE, _CHOOSING_PLAYS = 0.12, 0.04, 6
# One such play has about so many steps at most, and so many episodes.
_PLAY_STEPS, _PLAY_EPISODES = 3200, 32
# A network that reproduces under this share of its answers cannot fit them.
_POOR_FIT = 0.8


def teach(
    make_env: EnvSource,
    novice: Any,
    expert: Any,
    *,
    max_expert_calls: int,
    seeds: Iterable[int],
    cost: float = 0.0,
    switch_cost: float = 0.0,
    max_env_steps: int | None = None,
    stop_early: bool = True,
    success_return: float | None = None,
    episodes: Episodes | None = None,
    rescue_path: PathLike | None = None,
    callback: Callable[[Measurement], object] | None = None,
    **options: Unpack[RunOptions],
) -> Teaching:
    """Teach a novice with an expert's answers, and choose when it is still to ask.

    After Ctrl-C or an error, the exception's `episodes` hold every answer that was paid for, and
    its note says where they are saved.

    Args:
        make_env: A Gymnasium id, or a function that makes an env.
        novice: Any novice, an `Apprentice` to teach further, or None to start from nothing. It is
            never changed.
        expert: Any expert. One that repeats itself is asked once in each state, and again only to
            check an answer.
        max_expert_calls: The expert is never called more often than this.
        seeds: One for each episode. The last quarter, up to 64, is never learned from. The others
            are used up one by one, so give plenty.
        cost: Of each request once it is deployed. The rule is chosen for this.
        switch_cost: Of each change of hands.
        max_env_steps: The envs never take more steps than this, those of the tests included.
        stop_early: If False, it goes on when more answers no longer seem to pay.
        success_return: Count an episode as a success if the env's return is at least this.
        episodes: Demonstrations, or an earlier recording to go on from. Their answers are learned
            first and cost no calls, and their seeds are not played again.
        rescue_path: Each answer is saved as it arrives, so that `Episodes.load(rescue_path)` has
            it even after a kill. The same call then goes on from there. Other answers that the
            file holds must be among `episodes`.
        callback: Gets each point of the learning curve, as soon as it is complete.
        **options: How episodes are played; see `RunOptions`.

    Returns:
        The taught novice, its rule, the learning curve and the recording.

    Examples:
        >>> import gymnasium as gym
        >>> from coordination import teach
        >>> way = [1, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0]
        >>> taught = teach(
        ...     lambda: gym.make("FrozenLake-v1", is_slippery=False), None, way.__getitem__,
        ...     cost=0.05, max_expert_calls=50, seeds=range(40),
        ... )
        >>> taught.curve[-1].mean_env_return
        1.0
    """
    apprentice = novice if isinstance(novice, Apprentice) else Apprentice(novice)
    with course_of(
        make_env,
        apprentice.replace(learns=False, trust=apprentice.trust or 0.5),
        expert,
        options,
        max_expert_calls=max_expert_calls,
        max_env_steps=max_env_steps,
        seeds=seeds,
        prices=Prices(cost, switch_cost),
        success_return=success_return,
        callback=callback,
        episodes=episodes,
        rescue_path=rescue_path,
    ) as course:
        tutor = Tutor(course, stop_early)
        kept = _CHOOSING_SHARE if cost or switch_cost else _FREE_CHOOSING_SHARE
        last_call = math.ceil((1 - kept) * course.cap)
        reason = tutor.learn(last_call)
        spent = course.spent(last_call)
        if stop_early:
            course.measure(is_last=True)
            # Once it is level with the expert, there is little left to choose.
            _choose(course, course.calls // 4 + 25 if reason == CAUGHT_UP else course.calls + 100)
        else:
            _choose(course, course.cap)
            reason = tutor.learn(course.cap)
            spent = course.spent(course.cap)
            course.measure(is_last=True)
        return course.result(_account(course, reason, spent, tutor.may_be_behind), chooses=True)


def _account(course: Course, reason: str | None, spent: str | None, may_be_behind: bool) -> str:
    """Why it ended."""
    text = f"It stopped after {{calls}} calls, since {reason}"
    if reason is None:
        text = f"It took {{calls}} calls, and learned until the {spent} ran out"
    elif reason == CAUGHT_UP and may_be_behind:
        return f"{text} at that point. Further episodes put it behind, so more may help."
    if may_be_behind and (fit := course.apprentice.training_fit) < _POOR_FIT:
        return (
            f"{text}. Its network cannot fit the answers that it has: it reproduces only {fit:.0%} "
            "of them. If the observation shows all that the expert uses, give the Apprentice an "
            "encoder that brings it out."
        )
    return f"{text}, so more may help." if may_be_behind and reason is None else f"{text}."


def _choose(course: Course, most_calls: int) -> None:
    """Try the arms that may be best, at this price and near it, on the held-out seeds."""
    if not course.bandit.total:
        return
    last_call, cost = min(course.cap, course.calls + most_calls), course.prices.cost

    def try_out(arm: Arm, plays_left: int) -> bool:
        calls, each = max(last_call - course.calls, 0), course.calls_each(arm)
        steps = min(_PLAY_STEPS, course.budget.steps_left / plays_left)
        count = min(steps / course.bandit.requests(ALWAYS), _PLAY_EPISODES)
        if arm.level or arm.guarded:
            # An episode in which the calls run out shows nothing.
            count = min(count, calls / plays_left / (each + 0.5)) * (each <= calls)
        return course.test(arm, math.ceil(count))

    for plays_left in range(_CHOOSING_PLAYS, 2, -1):
        price = cost * PRICE_RANGE[plays_left % len(PRICE_RANGE)]
        try_out(course.bandit.best_arm(price, 1.0, course.arms), plays_left)
    # The last plays go to the favourite. They may change it, and the new one needs figures too.
    for play in range(_CHOOSING_PLAYS):
        arm = course.bandit.best_arm(cost, among=course.arms)
        if (play >= 2 and course.tested(arm)) or not try_out(arm, max(2 - play, 1)):
            return
