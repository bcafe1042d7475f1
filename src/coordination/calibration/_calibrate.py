"""`calibrate`: choosing a rule on validation levels, with the real expert."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from coordination._checks import (
    check_count,
    check_expert_given,
    check_non_negative,
    check_seeds,
    check_share,
)
from coordination.calibration import _auto
from coordination.calibration._candidates import (
    PERCENTILES,
    CalibrationWarning,
    CandidateRule,
    RuleMaker,
    check_percentiles,
    listed_scores,
    made_scores,
    state_scores,
    threshold_grids,
    with_baselines,
    with_samples,
)
from coordination.calibration._certificate import CheapestCertified, check_levels_differ
from coordination.calibration._choice import BestEstimate, BestReturn
from coordination.calibration._learning import LearningRun
from coordination.calibration._race import play_within_cap
from coordination.calibration._rate import TOLERANCE, NearestRate, refined
from coordination.calibration._result import Calibration, Search
from coordination.calibration._validation import Validation
from coordination.core import Episodes
from coordination.experts import Spending
from coordination.rollouts import EnvSource, Pool, Rollouts, RunOptions, check_pool
from coordination.rules import (
    AutoSettings,
    BuiltinScore,
    Condition,
    Disagreement,
    Score,
    check_settings,
    fitted,
    make_score,
)

# Of the expert's calls, for fitting scores that are then played on the same levels.
_FITTING_SHARE = 0.5
_MOST_RECORDED_EPISODES = 128

Goal = NearestRate | CheapestCertified | None


def calibrate(
    pool: Pool,
    make_env: EnvSource,
    novice: Any,
    expert: Any,
    *,
    seeds: Iterable[int],
    score: Any = "auto",
    cost: float = 0.0,
    switch_cost: float = 0.0,
    percentiles: Iterable[float] = PERCENTILES,
    score_temperature: float = 1.0,
    budget: int | None = None,
    hand_over_after: int | None = None,
    min_expert_steps: float = 1,
    help_rate: float | None = None,
    min_success: float | None = None,
    confidence: float = 0.95,
    success_return: float | None = None,
    max_expert_calls: int | None = None,
    settings: AutoSettings | None = None,
    **options: Unpack[RunOptions],
) -> Calibration:
    """Play a rule at each percentile of the pool's scores, and choose the best after cost.

    Args:
        make_env: The validation levels. Keep `seeds` apart from those of the test.
        score: "auto", a score (see `fit_score`), or a list of scores of which the best wins.
            "auto" and "disagreement" first learn from the expert on these levels.
        cost: Of each request. "auto" looks for rules that suit this cost or, if it is 0, costs up
            to what the expert earns a step.
        budget, hand_over_after, min_expert_steps: Given to every candidate; see `HelpRule`.
        help_rate: Choose the rule that has this help rate instead.
        min_success: Choose instead the rule with the fewest requests whose success rate is
            certified to be at least this, with `confidence`. Raises `NotCertifiedError` if none.
        success_return: Count an episode as a success if the env's return is at least this, in the
            pool too. By default `info["is_success"]` tells, or else a positive return.
        max_expert_calls: Never call the expert more often than this.
        settings: How "auto" and "disagreement" learn.
    """
    pool = check_pool(pool).judged(success_return)
    maker = RuleMaker(pool, budget, hand_over_after, min_expert_steps)
    check_non_negative("cost", cost)
    check_non_negative("switch_cost", switch_cost)
    given, seeds = listed_scores(score), check_seeds(seeds)
    goal = _goal(help_rate, min_success, confidence, seeds)
    scores = None if given == ["auto"] else made_scores(given, score_temperature)
    percentiles = check_percentiles(percentiles)
    if scores is None and (score_temperature != 1 or percentiles != list(PERCENTILES)):
        message = "'auto' ignores percentiles= and score_temperature=. Name a score to use them."
        warnings.warn(message, CalibrationWarning, stacklevel=2)
    if settings is not None and scores is not None and not any(map(_is_to_be_learned, scores)):
        raise ValueError("settings= is for 'auto' and 'disagreement'. Leave it out.")
    if max_expert_calls is not None:
        max_expert_calls = check_count("max_expert_calls", max_expert_calls)
    check_expert_given(expert)

    spending = Spending(max_expert_calls=max_expert_calls)
    with Rollouts(
        make_env,
        novice,
        expert,
        options,
        label="Calibrating",
        spending=spending,
        reuse_answers=True,
    ) as rollouts:
        validation = Validation(rollouts, seeds, success_return)
        validation.check_fits(pool)
        run = LearningRun(validation, maker, check_settings(settings), cost, switch_cost)
        search = _search(run, scores, percentiles, goal)
        if isinstance(goal, CheapestCertified):
            check_levels_differ(validation, pool, search.outcomes)
    tuned = Calibration(search, cost, switch_cost, spending.expert_calls, spending.env_steps)
    if doubt := _doubt(tuned, search, validation):
        warnings.warn(doubt, CalibrationWarning, stacklevel=2)
    return tuned


def _goal(
    help_rate: float | None, min_success: float | None, confidence: float, seeds: list[int]
) -> Goal:
    if help_rate is not None and min_success is not None:
        raise ValueError("help_rate and min_success are different goals. Give one of them.")
    if min_success is None:
        return None if help_rate is None else NearestRate(check_share("help_rate", help_rate))
    if len(set(seeds)) < len(seeds):
        raise ValueError("A certificate needs independent episodes. Give each seed once.")
    return CheapestCertified(min_success, confidence)


def _needs_answers(score: Score) -> bool:
    return isinstance(score, BuiltinScore) and score.needs_answers and not score._is_fitted


def _is_to_be_learned(score: Score) -> bool:
    return isinstance(score, Disagreement) and _needs_answers(score)


def _search(
    run: LearningRun, scores: list[Score] | None, percentiles: list[float], goal: Goal
) -> Search:
    """`scores` are None for "auto"."""
    validation, maker = run.validation, run.maker
    if scores is None and goal is None:
        return _auto.search(run)
    if scores is None and isinstance(goal, NearestRate):
        scores = [make_score("disagreement"), *state_scores(maker.pool)]
    if isinstance(goal, CheapestCertified) and (scores is None or any(map(_needs_answers, scores))):
        # A certificate holds only on levels that had no say in which candidates there are.
        third = len(validation.seeds) // 3
        if not third:
            raise ValueError(
                "This score learns on a third of the seeds and certifies on the rest. Give more."
            )
        run = run.on(validation.seeds[:third])
        validation.seeds = validation.seeds[third:]

    if scores is None:
        with validation.spending_at_most(_FITTING_SHARE):
            run.learn()
        candidates = [*_auto.learned_candidates(run), *maker.baselines()]
    else:
        if learned := next(filter(_is_to_be_learned, scores), None):
            run = run.on(run.validation.seeds, _settings_for(learned, run.settings))
            is_alone = len(scores) == 1 and goal is None
            with validation.spending_at_most(1 if is_alone else _FITTING_SHARE):
                can_go_on = run.learn()
            if is_alone and not can_go_on:
                return run.estimate()
        grids = _grids(run, scores, percentiles)
        if isinstance(goal, NearestRate):
            grids = refined(grids, goal.target, validation, maker.pool)
        candidates = with_baselines(grids)
    if goal is not None:
        return Search(candidates, validation.play(candidates), goal)
    return Search(*play_within_cap(validation, candidates, run.cost, run.switch_cost), BestReturn())


def _settings_for(score: Any, settings: AutoSettings) -> AutoSettings:
    is_default = score.hidden_units == AutoSettings.hidden_units
    units = settings.hidden_units if is_default else score.hidden_units
    return replace(settings, gain=False, hidden_units=units)


def _grids(
    run: LearningRun, scores: list[Score], percentiles: list[float]
) -> list[list[CandidateRule]]:
    """Each score is fitted on the pool or, if it needs answers, on steps with the expert."""
    rollouts, pool = run.validation.rollouts, run.maker.pool
    plain = [fitted(score, pool) for score in scores if not _needs_answers(score)]
    pool = with_samples(pool, rollouts.novice, plain, rollouts.example)
    ready: list[tuple[Score, Any]] = []
    helped = None
    for score in scores:
        if _is_to_be_learned(score):
            ready.append((run.disagreement, run.experience))
        elif _needs_answers(score):
            helped = helped or _helped_at_random(run)
            ready.append((fitted(score, helped), helped))
        else:
            ready.append((plain.pop(0), pool))
    return threshold_grids([s for s, _ in ready], [own for _, own in ready], percentiles, run.maker)


def _helped_at_random(run: LearningRun) -> Episodes:
    rule = run.maker.rule(Condition(make_score("random"), 0.5))
    pool, seeds = run.maker.pool, run.validation.seeds[:_MOST_RECORDED_EPISODES]
    if len(pool) < pool.lengths.sum():  # It is a sample, to bound memory. Record no more than it.
        seeds = seeds[: math.ceil(len(pool) / pool.lengths.mean())]
    with run.validation.spending_at_most(_FITTING_SHARE):
        return run.validation.rollouts.record([rule], seeds)[1][0]


def _doubt(tuned: Calibration, search: Search, validation: Validation) -> str | None:
    """Why the result should not be taken at face value."""
    chooser = search.chooser
    if validation.is_cut_short or chooser == BestEstimate(0):
        return (
            f"The expert's {tuned.expert_calls} calls ran out before the candidates could be "
            "compared, so the rule is a guess and its figures mean little. Raise max_expert_calls."
        )
    if isinstance(chooser, NearestRate):
        if abs(tuned.best.help_rate - chooser.target) <= TOLERANCE:
            return None
        return (
            f"No rule met the help rate {chooser.target:g}; the nearest has "
            f"{tuned.best.help_rate:.3f}. Use more seeds, or leave out the options that limit or "
            "force requests."
        )
    if isinstance(chooser, CheapestCertified):
        if validation.success_return is not None or not search.outcomes.successes.all():
            return None
        return (
            "Every episode of every candidate counts as a success. If a positive return does "
            "not mean success in this env, give success_return=."
        )
    return tuned._doubt()
