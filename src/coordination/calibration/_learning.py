"""Learning from the expert on one part of the validation levels, and `auto`."""

import math
from dataclasses import replace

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
)
from coordination.calibration._validation import Validation, states_in_memory
from coordination.core import Episodes
from coordination.rollouts import Outcomes
from coordination.rules import AutoSettings, Condition, Score, Tuner, fit_score, fitted, make_score

_FEWEST_SEEDS_COUNTED = 64
# Of the env steps, for learning.
_STEP_SHARE = 0.4
# Of the env steps, for everything. The last levels may take longer than those before them.
_PLANNED_SHARE = 0.92
# A race is held if the first pass took at most the first share of the calls. Further passes then
# get the second share of the rest.
_CHEAP_PASS, _FURTHER_PASSES = 1 / 4, 1 / 3
# With momentum, or a price on switching, one expert step at a time may be too few.
_LONG_REQUEST = 8
# In case the expert cannot be predicted at all, the novice's own doubt also enters.
_DOUBT_PERCENTILES = (10, 30, 50, 70)
_LEVELS_A_FINALIST = 2


class LearningRun:
    """Learns on the levels of `seen`. What it has learned is judged on those of `unseen` alone."""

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
        self.tuner, self._spending = Tuner(settings, prices.cost), seen.rollouts.spending
        counted = max(len(seen.seeds) + len(unseen.seeds), _FEWEST_SEEDS_COUNTED)
        self._max_steps = settings.steps_per_seed * counted
        # For each episode that counts with the tuner: its seed, and how it went.
        self._seeds: list[int] = []
        self._outcomes = Outcomes.blank(1, 0).select(0)

    def learn(self) -> bool:
        """Let the learning rule play. Returns whether enough calls are left for a race."""
        seeds, before = self.seen.seeds, self._spending.expert_calls
        until = self._spending.env_steps + _STEP_SHARE * self._max_steps
        self.seen.rollouts.expect(self.settings.passes * len(seeds))
        self._learn_on(seeds, until)
        _ = self.tuner.disagreement  # Raises if nothing was answered, before more is paid.
        spent, left = self._spending.expert_calls - before, self.seen.calls_left
        can_race = spent <= _CHEAP_PASS * (spent + left)
        if left > spent and self._spending.env_steps < until:
            # Without a race, the unseen levels still need about what the first pass took.
            with self.seen.spending_at_most(_FURTHER_PASSES if can_race else 1 - spent / left):
                self._learn_on(seeds * (self.settings.passes - 1), until)
        return can_race

    def _learn_on(self, seeds: list[int], until: float) -> None:
        rollouts, tuner = self.seen.rollouts, self.tuner
        most = len(set(seeds))  # Within a round, a seed would only repeat its episode.
        for group in self.seen.groups(seeds, until, lambda: min(tuner.round_size, most)):
            refused, rule = self._spending.refused, self.maker.rule(tuner.condition)
            played = rollouts.play([rule], group, prices=self.prices).select(0)
            # An episode in which the calls ran out gives its answers, but no figures.
            counts = (played.answers >= played.requests) | (self._spending.refused == refused)
            tuner.take_round(rollouts.learned_rule, counts)
            self._seeds += [seed for seed, kept in zip(group, counts, strict=True) if kept]
            self._outcomes = Outcomes.joined([self._outcomes, played.select(counts)])

    def fitted_on_answers(self, score: Score) -> tuple[Score, Episodes]:
        """For a gate that is fitted on recordings: two rounds of DAgger, in as many passes.

        The first pass asks at random. The others are played by the gate, at several thresholds.
        """
        seen, recorded = self.seen, list[Episodes]()
        steps = min(_STEP_SHARE * self._max_steps, states_in_memory(self.maker.pool))
        conditions, start = [Condition(make_score("random"), 0.5)], self._spending.env_steps
        for share in (1 / 3, 1):
            rules = [self.maker.rule(each) for each in conditions]
            with seen.spending_at_most(share):
                for group in seen.groups(seen.seeds, start + share * steps):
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

    def candidate(self, way: int, expert_steps: int = 1) -> CandidateRule:
        """One of the tuner's ways of asking, as a rule that no longer learns or explores."""
        return CandidateRule(self.maker.rule(*self.tuner.conditions(way, expert_steps)))

    def auto(self) -> Search:
        """Learn, and then race the most promising rules: a heat on some levels, a final on all."""
        maker, unseen, tuner = self.maker, self.unseen, self.tuner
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
        ways = tuner.ways()
        favourites = [ways[place] for place in best_in_turn(tuner.promise())]
        learned = [self.candidate(way) for way in favourites[: 2 * count]]
        firsts = {tuner.score_of(way): way for way in reversed(favourites)}
        entrants = [
            *learned,
            *(self.candidate(way, _LONG_REQUEST) for way in firsts.values()),
            *doubts,
        ]
        halfway = (self._spending.env_steps + self._max_steps) / 2
        with unseen.spending_at_most(HEAT_SHARE):
            heat = unseen.play(entrants, math.ceil(HEAT_SHARE * len(unseen.seeds)), halfway)
        order = ranked(entrants, heat, tuner.prices, self.prices.switch_cost)
        finalists = list(dict.fromkeys([*learned[: count // 2], *order]))[:count]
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
        tuner, (never, always) = self.tuner, self.maker.baselines()
        if self.unseen.calls_left:
            self._learn_on(self.unseen.seeds, _PLANNED_SHARE * self._max_steps)
        is_first = np.zeros(len(self._seeds), dtype=bool)
        is_first[np.unique(self._seeds, return_index=True)[1]] = True
        tuner.keep(is_first)
        if not (tuner.episodes and tuner.always_asked.any() and (ways := tuner.played())):
            return Search.guess([self.candidate(tuner.first_guess), never, always])

        seeds = list(dict.fromkeys(self._seeds))
        firsts = self._outcomes.select(is_first).judged(self.seen.success_return)
        of_help = ("requests", "switches")
        means = {
            name: tuner.estimates(values.astype(float), of_help=name in of_help)[: len(ways)]
            for name, values in firsts._asdict().items()
        }
        means["requests"] = np.minimum(means["requests"], means["lengths"])
        for name in ("answers", "priced_requests", "prices"):
            means[name] = means["requests"] * getattr(firsts, name).sum() / firsts.requests.sum()
        # The baselines need no estimate: one was played as it is, and the other takes no calls.
        baselines = self.seen.on(seeds).play([never]), firsts.select(tuner.always_asked)
        columns = [
            np.append(means[name], [getattr(each, name).mean() for each in baselines])[:, None]
            for name in Outcomes._fields
        ]
        candidates = [*map(self.candidate, ways), never, always]
        return Search(candidates, Outcomes(*columns), BestEstimate(len(seeds)), seeds)
