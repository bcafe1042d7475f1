"""Learning from the expert on one part of the validation levels, and `auto`."""

import math
import sys
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from coordination._prices import Prices
from coordination.calibration._candidates import (
    CandidateRule,
    RuleMaker,
    conditions_at,
    doubt_scores,
)
from coordination.calibration._choice import (
    HEAT_SHARE,
    BestEstimate,
    Search,
    SimplestNearBest,
    best_in_turn,
    ranked,
    standard_error,
)
from coordination.calibration._validation import Validation, states_in_memory
from coordination.core import Episodes
from coordination.experts import OutOfStepsError
from coordination.learning import (
    ALONE,
    ALWAYS,
    ARMS,
    FEW_AT_ONCE,
    FIRST_GUESS,
    MOST_TRIALS,
    PRICE_RANGE,
    Arm,
    AutoSettings,
    Bandit,
    Knowledge,
)
from coordination.rollouts import Outcomes
from coordination.rules import (
    Condition,
    Disagreement,
    Gain,
    Learning,
    Score,
    arm_conditions,
    fit_score,
    fitted,
    make_score,
)

_FEWEST_SEEDS_COUNTED = 64
# Of the env steps, for learning.
_STEP_SHARE = 0.4
# Of the env steps, for everything. The last levels may take longer than those before them.
_PLANNED_SHARE = 0.92
# Candidates can be played against each other only if calls are plentiful: that is, if one pass over
# the levels took at most this share of them.
_CHEAP_PASS = 1 / 4
# Learning then gets this share of the calls that are left, and the candidates the rest.
_FURTHER_PASSES = 1 / 3
# A round has one episode for so many before it, and at least so many. All updates then cost a few
# times the last one. Large rounds are quicker, and small ones make more of each call under a cap.
_FREE_ROUNDS, _CAPPED_ROUNDS = (1, 2), (4, 1)
# Beyond this many episodes, waiting for a round's end costs more than the update.
_LARGEST_ROUND = 128
# The arms race whose mean plus this many standard deviations is highest.
_OPTIMISM = 0.5
# With momentum, or a price on switching, one expert step at a time may be too few.
_LONG_REQUEST = 8
# In case the expert cannot be predicted at all, the novice's own doubt also enters.
_DOUBT_PERCENTILES = (10, 30, 50, 70)
_LEVELS_A_FINALIST = 2
# Without a race, a threshold on the gain is offered only after so many episodes of its own.
_TRIALS_OF_A_GAIN = 8
_LEVELS_FOR_PERCENTILES = 16


class LearningRun:
    """Learns on the levels of `seen`. What it has learned is judged on those of `unseen` alone.

    Attributes:
        known: What the online learner has found, with the model after every answer so far.
    """

    def __init__(
        self,
        seen: Validation,
        unseen: Validation,
        maker: RuleMaker,
        settings: AutoSettings,
        prices: Prices,
    ) -> None:
        self.seen, self.unseen, self.maker = seen, unseen, maker
        self.settings, self.prices = settings, prices
        self._budget, self._is_capped = seen.budget, seen.budget.calls_left < math.inf
        # A gain that cannot be played before it is offered is a gamble. So under a cap it waits
        # until the first pass has shown that the calls will do.
        gain = settings.gain and not self._is_capped
        whole = replace(settings, stretch_steps=sys.maxsize, gain=gain)
        self.known = Knowledge(whole, cost=prices.cost)
        counted = max(len(seen.seeds) + len(unseen.seeds), _FEWEST_SEEDS_COUNTED)
        self._max_steps = min(settings.steps_per_seed * counted, self._budget.steps_left)
        # The first episode on each level: how it went, and its trial in each of the bandits.
        self._firsts: dict[int, tuple[Outcomes, list[Bandit]]] = {}
        self._episodes = 0

    @property
    def disagreement(self) -> Disagreement:
        if self.known.model is None:
            raise ValueError(
                "The expert gave no answer, so there is nothing to learn from. Check the expert "
                "and expert_timeout, and allow it some steps with budget= and max_expert_calls=."
            )
        return Disagreement.of(self.known.model)

    @property
    def _costs(self) -> list[float]:
        return [self.known.price * each for each in PRICE_RANGE]

    def learn(self) -> bool:
        """Let the learning rule play. Returns whether enough calls are left for a race."""
        seeds, before = self.seen.seeds, self._budget.expert_calls
        until = self._budget.env_steps + _STEP_SHARE * self._max_steps
        self.seen.rollouts.expect(self.settings.passes * len(seeds))
        self._learn_on(seeds, until)
        _ = self.disagreement  # Raises if nothing was answered, before more is paid.
        spent, left = self._budget.expert_calls - before, self._budget.calls_left
        can_race = spent <= _CHEAP_PASS * (spent + left)
        if left > spent and self.settings.gain and not self.known.learns_gain:
            self.known = self.known.with_gain()
        if left > spent and self._budget.env_steps < until:
            # Without a race, the unseen levels still need about what the first pass took.
            with self._budget.at_most(_FURTHER_PASSES if can_race else 1 - spent / left):
                self._learn_on(seeds * (self.settings.passes - 1), until)
        return can_race

    def _learn_on(self, seeds: list[int], until: float) -> None:
        # Within a round, a seed would only repeat its episode.
        most = min(len(set(seeds)), _LARGEST_ROUND)
        pace, fewest = _CAPPED_ROUNDS if self._is_capped else _FREE_ROUNDS

        def size() -> int:
            return min(max(self._episodes // pace, fewest), most)

        for group in self._budget.groups(seeds, until, size):
            crowd = min(len(group), FEW_AT_ONCE) if self._episodes else 1
            known, refused = self.known.planned(crowd, self._costs), self._budget.refused
            rule = self.maker.rule(Condition(Learning(replace(known, round_size=len(group))), 0.0))
            try:
                played = self.seen.rollouts.play([rule], group, prices=self.prices).select(0)
            except OutOfStepsError:
                self.known = replace(known, model=self._learned().model)
                return
            # An episode in which the calls ran out gives its answers, but no return.
            counts = (played.answers >= played.requests) | (self._budget.refused == refused)
            numbers = known.bandit.total + np.arange(len(group))
            self.known = self._learned().with_bandits(partial(_without, numbers[~counts]))
            bandits = self.known.bandits
            counts &= np.all([np.isin(numbers, each.numbers) for each in bandits], axis=0)
            for row in np.flatnonzero(counts).tolist():
                if group[row] not in self._firsts:
                    trials = [each.take(each.numbers == numbers[row]) for each in bandits]
                    self._firsts[group[row]] = played.select([row]), trials
            self._episodes += len(group)

    def _learned(self) -> Knowledge:
        score = self.seen.rollouts.learned_rule.conditions[0].score
        assert isinstance(score, Learning)
        return score.known

    def fitted_on_answers(self, score: Score) -> tuple[Score, Episodes]:
        """For a gate that is fitted on recordings: two rounds of DAgger, in as many passes.

        The first pass asks at random. The others are played by the gate, at several thresholds.
        """
        seen, recorded = self.seen, list[Episodes]()
        steps = min(_STEP_SHARE * self._max_steps, states_in_memory(self.maker.pool))
        conditions, start = [Condition(make_score("random"), 0.5)], self._budget.env_steps
        for share in (1 / 3, 1):
            rules = [self.maker.rule(each) for each in conditions]
            with self._budget.at_most(share):
                for group in self._budget.groups(seen.seeds, start + share * steps):
                    outcomes, parts = seen.rollouts.record(rules, group)
                    successes = outcomes.judged(seen.success_return).successes
                    recorded += [
                        replace(e, successes=s) for e, s in zip(parts, successes, strict=True)
                    ]
            episodes = Episodes.joined(recorded)
            gate = fitted(score, episodes)
            grid = conditions_at(gate, episodes, ())
            places = np.linspace(1, len(grid) - 1, max(self.settings.passes - 1, 1), dtype=int)
            conditions = [grid[place] for place in np.unique(places)]
        return gate, episodes

    def tuned_disagreement(self) -> tuple[Score, Episodes]:
        """The learned score, and some episodes under its best arm to take percentiles over."""
        if not self._episodes:
            self.learn()
        rule = self.maker.rule(
            *self._by_arm(self.known.bandit.best_arm(self.known.cost, among=self.known.arms))
        )
        seeds = self.seen.seeds[:_LEVELS_FOR_PERCENTILES]
        return self.disagreement, self.seen.rollouts.record([rule], seeds)[1][0]

    def _by_arm(self, arm: Arm, by_gain: bool = False) -> list[Condition]:
        known, score = self.known, self.disagreement
        gain = known.gains.model if by_gain else None
        own = score if gain is None else Gain(score.model, gain)
        return arm_conditions(known.bandits[by_gain], arm, own, self.settings.patience)

    def _candidate(self, conditions: list[Condition], expert_steps: int = 1) -> CandidateRule:
        first = replace(conditions[0], min_expert_steps=expert_steps)
        return CandidateRule(self.maker.rule(first, *conditions[1:]))

    def _arms(self, step: int = 1) -> list[Arm]:
        """Those between the two baselines, with the loop guard if there were loops."""
        is_guarded = self.known.bandit.has_looped
        return [Arm(level, is_guarded) for level in range(step, ALWAYS.level, step)]

    def _gain_candidates(self) -> list[CandidateRule]:
        arms = [] if self.known.gains.model is None else reversed(self._arms(step=2))
        return [self._candidate(self._by_arm(arm, by_gain=True)) for arm in arms]

    def candidates(self) -> list[CandidateRule]:
        """Every threshold of the learned scores, as rules that no longer learn or explore."""
        by_arm = [self._candidate(self._by_arm(arm)) for arm in reversed(self._arms(step=2))]
        return by_arm + self._gain_candidates()

    def _favourites(self) -> list[Arm]:
        """The best arm at each price by an optimistic guess, then the second best, and so on."""
        arms, bandit = self._arms(), self.known.bandit
        if not bandit.counts.any():
            return arms
        places = [ARMS.index(arm) for arm in arms]
        hopes = [bandit.hopes(cost, _OPTIMISM)[places] for cost in self._costs]
        return [arms[place] for place in best_in_turn(hopes)]

    def auto(self) -> Search:
        """Learn, and then race the most promising rules: a heat on some levels, a final on all."""
        maker, unseen = self.maker, self.unseen
        doubts = [
            CandidateRule(maker.rule(condition), percentile)
            for name in doubt_scores(maker.pool)[-1:]
            for percentile, condition in zip(
                _DOUBT_PERCENTILES,
                conditions_at(fit_score(name, maker.pool), maker.pool, _DOUBT_PERCENTILES),
                strict=False,
            )
        ]
        if not self.learn():
            return self.estimate()

        # No more finalists than the levels can tell apart.
        count = min(max(len(unseen.seeds) // _LEVELS_A_FINALIST, 2), self.settings.finalists)
        favourites = [self._by_arm(arm) for arm in self._favourites()[:count]]
        lasting = favourites[:1]
        if self.known.gains.model is not None:
            lasting.append(self._by_arm(self._arms(step=2)[2], by_gain=True))
        entrants = [
            *self._gain_candidates(),
            *map(self._candidate, favourites),
            *(self._candidate(each, _LONG_REQUEST) for each in lasting),
            *doubts,
        ]
        halfway = (self._budget.env_steps + self._max_steps) / 2
        with self._budget.at_most(HEAT_SHARE):
            heat = unseen.play(entrants, math.ceil(HEAT_SHARE * len(unseen.seeds)), halfway)
        order = ranked(entrants, heat, self._costs, self.prices.switch_cost)
        # The heat is short, so the bandit's favourite goes on in any case.
        finalists = list(dict.fromkeys([self._candidate(favourites[0]), *order]))[:count]
        finalists += [each for each in order if each in doubts][:1]

        # Play each rule with and without the loop guard. The guard stays only if it clearly helps.
        plain = [each._replace(rule=maker.rule(each.rule.conditions[0])) for each in finalists]
        candidates = [*dict.fromkeys([*finalists, *plain]), *maker.baselines()]
        unseen.rollouts.expect(len(candidates) * (len(unseen.seeds) - heat.episodes))
        outcomes = unseen.play(candidates, until=_PLANNED_SHARE * self._max_steps)
        if not outcomes.episodes:
            return self.estimate()
        return Search.of(candidates, outcomes, SimplestNearBest(), unseen.seeds)

    def estimate(self) -> Search:
        """Go on learning on the unseen levels, and judge by each level's first episode alone."""
        never, always = self.maker.baselines()
        if self._budget.calls_left:
            # The gain that is offered must be the one that was played.
            self.known = replace(self.known, gains=self.known.gains.held())
            # The novice alone has yet to play the same levels.
            self._learn_on(self.unseen.seeds, _PLANNED_SHARE * self._max_steps / 2)
        # On a level that it has met before, the model knows the answers by heart.
        seeds = list(self._firsts)[-MOST_TRIALS:]
        bandit, firsts = self._first_trials(seeds, by_gain=False)
        # The novice alone takes no calls, so it needs no estimate.
        alone = self.seen.on(seeds).play([never])
        if not (bandit.counts[ARMS.index(ALWAYS)] and alone.episodes):
            guess = self._candidate(self._by_arm(FIRST_GUESS._replace(guarded=True)))
            return Search.guess([guess, never, always])

        # A level between two thresholds leaves sure mistakes to chance, which few trials misjudge.
        arms = self._arms(step=2)
        candidates = [self._candidate(self._by_arm(arm)) for arm in arms]
        estimates = _estimates(bandit, firsts, alone, [*arms, ALWAYS], self._costs[1])
        rows = [estimates.select(slice(-1))]
        if self.known.gains.model is not None:
            bandit, firsts = self._first_trials(seeds, by_gain=True)
            for arm in arms:
                own = firsts.select((bandit.arms[:, 0] == arm.level) & ~np.isnan(bandit.returns))
                if own.episodes >= _TRIALS_OF_A_GAIN and self._leads(own, estimates):
                    candidates.append(self._candidate(self._by_arm(arm, by_gain=True)))
                    rows.append(_means(own))
        rows += [_means(alone), estimates.select([-1])]
        outcomes = Outcomes.joined(rows).select(np.s_[:, None])
        return Search([*candidates, never, always], outcomes, BestEstimate(len(seeds)), seeds)

    def _leads(self, played: Outcomes, estimates: Outcomes) -> bool:
        """Whether it beats them all at the price by a standard error, and so not by luck."""
        prices = self._costs[1], self.prices.switch_cost
        own = played.returns(*prices)
        return bool(own.mean() - standard_error(own) > estimates.returns(*prices).max())

    def _first_trials(self, seeds: list[int], by_gain: bool) -> tuple[Bandit, Outcomes]:
        """Of those levels whose first episode this bandit was given."""
        own = [self._firsts[seed] for seed in seeds if len(self._firsts[seed][1]) > by_gain]
        empty = Bandit.for_gain() if by_gain else Bandit.for_frozen_novice()
        bandit = reduce(Bandit.joined, (trials[by_gain] for _, trials in own), empty)
        played = Outcomes.joined([Outcomes.blank(1, 0).select(0), *(each for each, _ in own)])
        return bandit, played.judged(self.seen.success_return)


def _means(outcomes: Outcomes) -> Outcomes:
    return Outcomes._make(np.array([each.mean()]) for each in outcomes)


def _without(numbers: np.ndarray, bandit: Bandit) -> Bandit:
    """Without the returns of these trials."""
    return bandit.with_returns(np.where(np.isin(bandit.numbers, numbers), np.nan, bandit.returns))


def _estimates(
    bandit: Bandit, played: Outcomes, alone: Outcomes, arms: list[Arm], cost: float
) -> Outcomes:
    """The mean of each outcome under these arms, of which the last always asks.

    The bandit has one trial for each episode that was `played`. `alone` has the same levels.
    """
    # One that asked by the gain has no return here.
    levels, counts = [arm.level for arm in arms], ~np.isnan(bandit.returns)
    means = {
        name: bandit.means(values.astype(float)[:, None], counts)[levels]
        for name, values in played._asdict().items()
    }
    own = bandit.with_returns(np.where(counts, played.env_returns, np.nan))
    unhelped = own.take(slice(alone.episodes)).with_returns(alone.env_returns[0])
    both = own.after(ALONE, own.answers.max(), unhelped.figures)
    mean, _, unit, centre = both.posterior(cost, charged=0, may_drop=True)
    returns, seen = centre + unit * mean, np.append(played.env_returns, alone.env_returns)
    means["env_returns"] = returns[[*map(ARMS.index, arms)]].clip(min(seen.min(), 0), seen.max())
    means["requests"] = np.minimum([bandit.requests(arm) for arm in arms], means["lengths"])
    shown = played.select(bandit.arms[:, 0] == ALWAYS.level)
    means["lengths"][-1] = means["requests"][-1] / shown.help_rate()
    means["switches"][-1] = shown.switches.mean()
    for name in ("answers", "priced_requests", "prices"):
        means[name] = means["requests"] * getattr(played, name).sum() / played.requests.sum()
    return Outcomes(**means)
