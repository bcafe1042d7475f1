"""`score="auto"` without the test env and without the real expert.

A weak checkpoint on easy levels dithers and still arrives, so a simulation alone would teach
patience that a shifted novice punishes. Every candidate therefore has a safety net, set from the
pool so that it rarely fires on the training env. The simulation chooses what to add to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from coordination.calibration._candidates import (
    LONGEST_VECTOR,
    CandidateRule,
    RuleMaker,
    baseline_rows,
    conditions_at,
    doubt_scores,
    observation_size,
    state_scores,
)
from coordination.calibration._choice import Chooser, Search, best_index
from coordination.calibration._validation import Validation
from coordination.rollouts import Outcomes, Pool
from coordination.rules import Condition, Hazard, Score, fit_score

SIMULATED = "The figures are estimates from a simulation, without the real expert."
_STALLS = (1, 2, 4, 8)
_MOST_FALSE_ALARMS = 0.05
_HAND_OVER_AFTER = 12
# A shift may make the levels larger, so the novice gets up to this many times its usual time.
_LONGEST_WAIT = 4
_STEPS_TO_RECOVER = 10
_RECKLESS_TEMPERATURE = 2.0
_FEWEST_BAD_ENDINGS = 3
# With momentum, as in balancing, the last step is too late to ask.
_SOON = 10
_LARGEST_OBSERVATION = 4096
_PERCENTILES = (0, 10)
# A novice that knows its levels by heart has margins of 0.999, and any new state falls below them.
_SURE_MARGIN = 0.9
# The share of the range of returns that is paid, at either extreme of cost, for a sure outcome.
_PREMIUM = 0.1


def _best(returns: np.ndarray) -> np.ndarray:
    return returns >= np.quantile(returns, 0.75)


def _first_quiet(conditions: Sequence[Condition], pool: Pool, home: Validation) -> list[Condition]:
    """The first that leaves the novice alone in its best training episodes, if one does."""
    maker = RuleMaker(pool)
    candidates = [CandidateRule(maker.rule(each)) for each in conditions]
    outcomes = home.play([*candidates, maker.baselines()[0]])
    rates = outcomes.select((slice(-1), _best(outcomes.env_returns[-1]))).help_rate()
    return [c for c, rate in zip(conditions, rates, strict=True) if rate <= _MOST_FALSE_ALARMS][:1]


def _progress_guards(pool: Pool, home: Validation) -> list[Condition]:
    """Against loops, and against running out of time."""
    # Where the best episodes run until the time limit, staying in place is no failure.
    if pool.terminated[_best(pool.returns)].mean() <= 0.5:
        return []
    stall = fit_score("stall", pool)
    guards = _first_quiet([Condition(stall, 0.5 - count) for count in _STALLS], pool, home)
    usual = np.quantile(pool.lengths[pool.terminated], 1 - _MOST_FALSE_ALARMS, method="higher")
    # The expert should still have twice the usual time.
    wait = np.clip(home.rollouts.time_limit - 2 * usual, usual, _LONGEST_WAIT * usual)
    return [*guards, Condition(fit_score("wait", pool), 0.5 - float(wait))]


def ended_badly(pool: Pool, reports_success: bool = False) -> np.ndarray:
    """For each episode: whether it terminated on a step that paid no more than an ordinary one.

    Lava and a fallen pole end like that, and a goal does not. Where ordinary steps are
    penalised, as in a race, only an extra penalty makes the ending bad. An env that
    `reports_success` in its info is taken at its word.
    """
    if reports_success:
        return pool.terminated & ~pool.successes
    ordinary = (pool.returns - pool.last_rewards) / np.maximum(pool.lengths - 1, 1)
    same = np.isclose(pool.last_rewards, ordinary, atol=1e-8 * np.abs(pool.returns).max())
    return pool.terminated & np.where(same, ordinary >= 0, pool.last_rewards < ordinary)


def _hazards(pool: Pool, stages: Sequence[Validation]) -> list[Condition]:
    """Ways to ask before a bad ending, learned from reckless play by all checkpoints.

    They are: two expert steps just before it (after one, the novice may turn straight back), and
    one step when it is near. There are none if too few episodes had one.
    """
    if not 0 < observation_size(pool) <= _LARGEST_OBSERVATION:
        return []
    pools = [stage.explore(pool, _RECKLESS_TEMPERATURE) for stage in stages]
    reports_success = bool(stages[-1].play(RuleMaker(pool).baselines()[:1]).reports_success.any())
    endings = [ended_badly(pool, reports_success) for pool in pools]
    if sum(each.sum() for each in endings) < _FEWEST_BAD_ENDINGS:
        return []
    steps_left = np.concatenate(
        [
            np.where(bad[pool.episodes], pool.lengths[pool.episodes] - pool.steps, np.inf)
            for pool, bad in zip(pools, endings, strict=True)
        ]
    )
    states = [pool.batch() for pool in pools]
    observations = np.concatenate([each.vectors("observation") for each in states])
    taken = np.concatenate([pool.actions for pool in pools])
    next_step, soon = (
        Hazard(observations, taken, steps_left <= horizon, states[0].actions)
        for horizon in (1, _SOON)
    )
    return [Condition(next_step, -0.2, 2), Condition(soon, -0.3)]


def _alarms(pool: Pool, hazards: list[Condition], home: Validation) -> list[Condition]:
    """Against hazards, and against what the pool has never shown."""
    size = observation_size(pool)
    if not 0 < size <= _LARGEST_OBSERVATION:
        return []
    unseen = fit_score("unseen", pool)
    is_symbolic = unseen.get_state()["symbolic"].all()
    alarms = _first_quiet(hazards if is_symbolic else hazards[::-1], pool, home)
    alarms += conditions_at(unseen, pool, ())[-1:]
    if is_symbolic:
        return alarms
    # A continuous state drifts out of range and has momentum: ask earlier, and for longer.
    if size <= LONGEST_VECTOR:
        distance = fit_score("mahalanobis:observation", pool)
        alarms += conditions_at(distance, pool, [100 * _MOST_FALSE_ALARMS])
    return [replace(each, min_expert_steps=_STEPS_TO_RECOVER) for each in alarms]


@dataclass(frozen=True)
class Cautious(Chooser, kind="cautious", estimates=True):
    """Takes no risk where the simulation cannot speak for a shifted env.

    Attributes:
        unshifted: In so many episodes, the last ones, the novice played itself.
        is_blind: Whether a step can be fatal, and the observation only numbers the state. It then
            looks the same when the danger has moved.
    """

    unshifted: int
    is_blind: bool = False

    def __call__(
        self, candidates: Sequence[CandidateRule], outcomes: Outcomes, returns: np.ndarray
    ) -> tuple[int, str]:
        index, reason = self._choose(candidates, outcomes, returns)
        return index, f"{reason} {SIMULATED}"

    def _choose(
        self, candidates: Sequence[CandidateRule], outcomes: Outcomes, returns: np.ndarray
    ) -> tuple[int, str]:
        means, (never, always) = returns.mean(axis=1), baseline_rows(candidates)
        at_home = returns[:, -self.unshifted :].mean(axis=1)
        # A simulation in which nobody failed must not hide that failing is possible.
        failure = min(0.0, outcomes.env_returns.min())
        premium = _PREMIUM * (outcomes.env_returns.max() - failure)
        if at_home[always] >= np.delete(at_home, always).max() - premium:
            return always, "Help costs too little to risk the novice under an unknown shift."
        if at_home[always] <= failure + premium:
            return never, "Help costs about as much as a failure, so no request can be risked."
        if self.is_blind:
            return always, "One step can be fatal, and the observation would not show a new danger."
        if len(candidates) > 2:
            means[[never, always]] = -np.inf
        reason = "It did best of the candidates that have a safety net."
        return best_index(means, candidates, outcomes), reason


def _informative(score: Score, pool: Pool) -> list[float]:
    """The percentiles at which the novice itself is in any doubt."""
    pairs = zip(_PERCENTILES, conditions_at(score, pool, _PERCENTILES), strict=True)
    return [p for p, each in pairs if score.name != "margin" or each.threshold <= _SURE_MARGIN]


def search_simulated(maker: RuleMaker, stages: Sequence[Validation]) -> Search:
    """In each stage a checkpoint plays the novice, and in the last the novice plays itself."""
    # The stages share the levels out, so that more checkpoints take no more time.
    stages = [each.on(each.seeds[i :: len(stages)] or each.seeds) for i, each in enumerate(stages)]
    pool = maker.pool
    guards = _progress_guards(pool, stages[-1])
    hazards = _hazards(pool, stages)
    net = [*guards, *_alarms(pool, hazards, stages[-1])]
    hand_over = _HAND_OVER_AFTER if any(each.score.name == "stall" for each in guards) else None
    pools = [*(stage.explore(like=pool) for stage in stages[:-1]), pool]
    scores = [{score.name: score for score in state_scores(each)} for each in pools]
    shared = [name for name in scores[-1] if all(name in each for each in scores)]
    # Distances and values move wholesale under a shift, so a percentile that asks rarely in
    # simulation would ask everywhere on the test env. Scores of doubt are safer to add.
    names = [name for name in shared if name in doubt_scores(pool)] or shared
    percentiles = {name: _informative(scores[-1][name], pool) for name in names}
    parts = []
    for stage, own_pool, own in zip(stages, pools, scores, strict=True):
        added = [c for name in names for c in conditions_at(own[name], own_pool, percentiles[name])]
        own_maker = replace(maker, pool=own_pool)
        candidates = [
            CandidateRule(own_maker.rule(*conditions, hand_over_after=hand_over))
            for conditions in [net, *([each, *net] for each in added)]
            if conditions
        ]
        candidates += own_maker.baselines()
        parts.append(stage.play(candidates))
    is_numbered = isinstance(stages[-1].rollouts.example.observation_space, spaces.Discrete)
    chooser = Cautious(len(stages[-1].seeds), is_blind=is_numbered and bool(hazards))
    seeds = [seed for stage in stages for seed in stage.seeds]
    return Search(candidates, Outcomes.joined(parts), chooser, seeds)
