"""`teach`: ask where the apprentice is unsure, learn, and in the end choose a rule by returns."""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from coordination._files import PathLike, check_output
from coordination._prices import Prices
from coordination.apprentice import ALWAYS, NOVICE, Apprentice, Way
from coordination.core import Episodes
from coordination.learning import PRICE_RANGE, deviation
from coordination.rollouts import EnvSource, RunOptions
from coordination.teaching._course import CURVE_EPISODES, Course, course_of
from coordination.teaching._result import Teaching

# The expert first plays this many episodes alone, or as many as this share of the cap allows.
_DEMONSTRATIONS, _DEMONSTRATION_SHARE = 4, 0.08
# This share of the cap is kept for choosing the rule, in this many plays.
_CHOOSING_SHARE, _CHOOSING_PLAYS = 0.12, 6
# One such play has at most this share of the planned episodes.
_PLAY_SHARE = 0.2
# Answers from many episodes teach more than as many from a few, so the threshold is set to spread
# the calls over as many as make up these steps, within these bounds. It stays among these levels.
_PLANNED_STEPS, _PLANNED_EPISODES = 16_000, (64, 160)
_LEVELS = range(10, 2, -1)
# The apprentice is as good as the expert when it is within this share of the expert's return.
_NEAR = 0.02
# After the planned episodes, it stops once it calls on under this share of the steps: at the
# highest level, or at any after this many times the plan.
_FEW_QUESTIONS, _MOST_OVERTIME = 0.05, 1.5
# It has stopped learning when twice the answers leave this share of its doubt.
_PLATEAU = 0.92
# Under this share of doubtful steps, a plateau needs no explanation.
_LITTLE_DOUBT = 0.1


def teach(
    make_env: EnvSource,
    novice: Any,
    expert: Any,
    *,
    max_expert_calls: int,
    seeds: Iterable[int],
    cost: float = 0.0,
    switch_cost: float = 0.0,
    success_return: float | None = None,
    episodes: Episodes | None = None,
    rescue_path: PathLike | None = None,
    **options: Unpack[RunOptions],
) -> Teaching:
    """Teach a novice with an expert's answers, and choose when it is still to ask.

    It stops early when more answers no longer pay. After Ctrl-C or an error, the exception's
    `episodes` hold every answer that was paid for, and its note names a file with a copy.

    Args:
        make_env: A Gymnasium id, or a function that makes an env.
        novice: Any novice, an `Apprentice` to teach further, or None to start from nothing. It is
            never changed.
        expert: Any expert. Unless it is stateful, it is asked only once in each state.
        max_expert_calls: The expert is never called more often than this.
        seeds: One for each episode. The last quarter, up to 64, is never learned from. The others
            are played at most once, so give plenty.
        cost: Of each request once it is deployed. The rule is chosen for this.
        switch_cost: Of each change of hands.
        success_return: Count an episode as a success if the env's return is at least this.
        episodes: An earlier recording to go on from. Its answers are learned first and cost no
            calls, and its seeds are not played again.
        rescue_path: Where the answers are saved if it is cut short. By default, a temporary file.
        **options: How episodes are played; see `RunOptions`.

    Returns:
        The taught novice, its rule, the learning curve and the recording.
    """
    if episodes is not None and not isinstance(episodes, Episodes):
        raise TypeError(f"episodes must be Episodes, not {episodes!r}. Use Episodes.load(path).")
    rescue_path = rescue_path and check_output(rescue_path, "episodes")
    apprentice = novice if isinstance(novice, Apprentice) else Apprentice(novice)
    with course_of(
        make_env,
        apprentice.replace(learns=False, trust=apprentice.trust or 0.5),
        expert,
        options,
        max_expert_calls=max_expert_calls,
        seeds=seeds,
        prices=Prices(cost, switch_cost),
        success_return=success_return,
        used_seeds=() if episodes is None else episodes.seeds,
    ) as course:
        try:
            own = course.measure_alone(way=NOVICE)
            if episodes is not None:
                course.recordings.append(episodes)
                course.learn(episodes)
                course.apprentice = course.apprentice.for_env(course.rollouts.example)
            stopped = _learn(course, own)
            _choose(course)
        except BaseException as error:
            _rescue(course, error, rescue_path)
            raise
        return course.result(stopped, course.trials)


def _rescue(course: Course, error: BaseException, path: PathLike | None) -> None:
    """Hand over the answers with the error."""
    parts = [*course.recordings, *course.rollouts.unfinished_recordings()]
    if not course.calls or not (parts := [each for each in parts if each.answered.any()]):
        return
    vars(error)["episodes"] = episodes = Episodes.joined(parts)
    where = "this exception's `episodes`"
    try:
        path = path or Path(tempfile.mkdtemp(prefix="teach-")) / "paid.episodes"
        episodes.save(path)
        where += f", and in {path}"
    except (OSError, ValueError) as reason:
        where += f" (they could not be saved: {reason})"
    error.add_note(f"The answers so far are in {where}. Go on with teach(..., episodes=...).")


class _Check(NamedTuple):
    """A point of the curve."""

    calls: int
    episodes: int
    alone: np.ndarray
    #: The share of its steps at which the apprentice expected to be wrong, when it had help.
    doubt: float


def _learn(course: Course, novice_returns: np.ndarray) -> str:
    """Rounds of play and learning. Gives the reason why they ended."""
    limit = math.ceil((1 - _CHOOSING_SHARE) * course.cap)
    checks = [_Check(min(course.cap // 32, 64), 0, novice_returns, math.nan)]
    shown: list[float] = []
    helped: list[float] = []
    doubts: list[np.ndarray] = []
    while course.seeds and (left := limit - course.calls) > 0:
        way, calls, before = _next_way(course, left), min(course.round_calls, left), course.calls
        seeds = course.next_seeds(course.calls_each(way), calls)
        # One long episode must not take all the calls.
        played, episodes = course.play(way, seeds, budget=max(2 * calls, course.cap // 4))
        if len(played.outcomes.lengths):
            course.helped.append(played)
            (shown if way == ALWAYS else helped).extend(played.outcomes.env_returns)
        if episodes.answered.any():
            course.learn(episodes)
        if way == ALWAYS:
            continue
        doubts.append(1 - episodes.confidence)
        last = checks[-1]
        is_due = course.calls >= 2 * last.calls or course.episodes_played >= 2 * last.episodes + 16
        is_due |= last.episodes < _planned(course) <= course.episodes_played
        if is_due and course.calls < 0.8 * limit and course.seeds:
            doubt = float(np.concatenate(doubts).mean())
            checks.append(
                _Check(course.calls, course.episodes_played, course.measure_alone(), doubt)
            )
            if reason := _reason_to_stop(course, checks, np.array(shown), np.array(helped)):
                return f"It stopped after {course.calls:,} calls, since {reason}."
            helped, doubts = [], []
        overtime = course.episodes_played / _planned(course)
        has_few = course.calls - before <= _FEW_QUESTIONS * len(episodes) * (overtime >= 1)
        is_eager = way.level == max(_LEVELS) and len(seeds) >= CURVE_EPISODES
        if has_few and (is_eager or overtime >= _MOST_OVERTIME):
            return f"It stopped after {course.calls:,} calls, since it had few questions left."
    if course.calls >= limit:
        return f"It learned until the {course.cap:,} calls ran out, so more may help."
    return f"It learned until the seeds ran out, after {course.calls:,} calls, so more may help."


def _planned(course: Course) -> float:
    return float(np.clip(_PLANNED_STEPS / course.trials.requests()[-1], *_PLANNED_EPISODES))


def _next_way(course: Course, calls_left: int) -> Way:
    is_early = course.calls < _DEMONSTRATION_SHARE * course.cap
    if is_early and course.episodes_played < _DEMONSTRATIONS:
        return ALWAYS
    to_come = max(_planned(course) - course.episodes_played, _planned(course) / 4)
    aim = calls_left / min(to_come, len(course.seeds))
    ways = [Way(level, guarded=True) for level in _LEVELS]
    return min(ways, key=lambda way: abs(course.calls_each(way) - aim))


def _error(returns: np.ndarray) -> float:
    return deviation(returns, ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else math.inf


def _reason_to_stop(
    course: Course, checks: list[_Check], shown: np.ndarray, helped: np.ndarray
) -> str | None:
    """`shown` are the returns of the expert alone, and `helped` the latest with its help."""
    now, novice = checks[-1], checks[0].alone
    if len(shown) and len(helped):
        # Help at a threshold falls short of the expert's play if the confidence misleads.
        both = np.append(shown, helped)
        experts = max(both.mean(), shown.mean() - 2 * _error(shown))
        aim = experts - _NEAR * max(abs(experts), abs(experts - novice.mean()))
        # A few episodes may all go well by luck, so a good result is checked on the others too.
        if now.alone.mean() - _error(now.alone) / 2 >= aim:
            confirmed = course.measure_alone(len(course.held_out))
            if confirmed.mean() - _error(confirmed) >= aim:
                return "it did as well alone as the expert"
        if len(both) >= 8 and novice.mean() - experts > 3 * math.hypot(
            _error(novice), _error(both)
        ):
            return "the novice did better than the expert"
    earlier = [check for check in checks[1:] if 2 * check.calls <= now.calls]
    if earlier and now.episodes >= _planned(course):
        then = earlier[-1]
        gain = now.alone.mean() - then.alone.mean()
        is_better = gain > math.hypot(_error(now.alone), _error(then.alone))
        if not is_better and now.doubt > _PLATEAU * then.doubt:
            reason = "more answers made it neither better nor surer"
            hint = ". The expert may see more than the novice, or choose at random"
            return reason + hint * (now.doubt > _LITTLE_DOUBT)
    return None


def _choose(course: Course) -> None:
    """Try the ways that may be best, at this price and near it, on the held-out seeds."""
    everything = len(course.held_out)
    course.measure_alone(everything)
    last_call, may_loop = min(course.cap, 2 * course.calls + 100), course.may_loop
    for plays_left in range(_CHOOSING_PLAYS, 0, -1):
        # The last plays go to the favourite, so that there are figures for it.
        is_last = plays_left <= 2
        price = course.prices.cost * (1 if is_last else PRICE_RANGE[plays_left % len(PRICE_RANGE)])
        way = course.trials.best_way(price, 0.0 if is_last else 1.0, may_loop)
        calls, each = max(last_call - course.calls, 0) / plays_left, course.calls_each(way)
        count = _PLAY_SHARE * _planned(course)
        count = math.ceil(count if way == NOVICE else min(calls / (each + 0.5), count))
        course.test(way, course.tested(way) + count)
        course.show_progress()
