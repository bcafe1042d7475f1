"""Learning on the validation levels, by letting `HelpRule.learning()` play them again and again."""

import itertools
import math
from dataclasses import replace

import numpy as np

from coordination._prices import Prices
from coordination.calibration._candidates import CandidateRule, RuleMaker
from coordination.calibration._choice import BestEstimate
from coordination.calibration._result import Search
from coordination.calibration._validation import Validation
from coordination.rollouts import Outcomes
from coordination.rules import (
    ALWAYS,
    ARMS,
    FIRST_GUESS,
    NEVER,
    AutoSettings,
    Condition,
    Disagreement,
    ExactStall,
    Experience,
    Gain,
    Learning,
)

_FEWEST_SEEDS_COUNTED = 64
# Of the env steps, for learning. Of the calls, the plays that follow take about twice as many.
_STEP_SHARE = 0.4
_CALL_SHARE = 1 / 3
_MEASURES_OF_HELP = ("requests", "answers", "switches", "priced_requests", "prices")


class LearningRun:
    """One calibration's learning.

    Attributes:
        held_out: Every fourth level. They are left unseen, so that a model which has only learned
            the others by heart is found out.
        max_steps: The env steps that the whole calibration aims to stay under.
    """

    def __init__(
        self,
        validation: Validation,
        maker: RuleMaker,
        settings: AutoSettings,
        cost: float,
        switch_cost: float,
    ) -> None:
        self.validation, self.maker, self.settings = validation, maker, settings
        self.cost, self.switch_cost = cost, switch_cost
        self.held_out = validation.seeds[3::4]
        self.seen = [seed for place, seed in enumerate(validation.seeds) if place % 4 != 3]
        self.max_steps = settings.steps_per_seed * max(len(validation.seeds), _FEWEST_SEEDS_COUNTED)
        self.experience = Experience(settings, is_tuning=True, cost=cost)
        # One entry for each episode of the experience's record.
        self._outcomes = Outcomes.blank(1, 0).select(0)

    def on(self, seeds: list[int], settings: AutoSettings | None = None) -> "LearningRun":
        """A new run, on these levels."""
        validation, settings = self.validation.on(seeds), settings or self.settings
        return LearningRun(validation, self.maker, settings, self.cost, self.switch_cost)

    def learn(self) -> bool:
        """Says whether there are calls left to play the candidates on every level."""
        before = self.validation.calls_left
        self._play(self.seen, _STEP_SHARE * self.max_steps)
        return self.validation.calls_left >= (1 - _CALL_SHARE) * before

    def _play(self, seeds: list[int], max_steps: float) -> None:
        rollouts, spending = self.validation.rollouts, self.validation.rollouts.spending
        upcoming, left = itertools.cycle(seeds), self.settings.passes * len(seeds)
        last_step, steps_each, calls_each = spending.env_steps + max_steps, 0.0, 0.0
        rollouts.expect(left)
        while left and self.validation.calls_left and spending.env_steps < last_step:
            size = min(self.experience.episodes_until_update, len(seeds), left)
            if not steps_each and math.isfinite(self.validation.calls_left):
                size = 1  # It is not yet known how far the calls will go.
            for room, each in (
                (last_step - spending.env_steps, steps_each),
                (self.validation.calls_left, calls_each),
            ):
                if room < size * each:
                    size = max(int(room / each), 1)
            before = replace(spending)
            self._play_round(list(itertools.islice(upcoming, size)))
            steps_each = (spending.env_steps - before.env_steps) / size
            calls_each = (spending.expert_calls - before.expert_calls) / size
            left -= size

    def _play_round(self, seeds: list[int]) -> None:
        rollouts = self.validation.rollouts
        rule, refused = (
            self.maker.rule(Condition(Learning(self.experience), 0.0)),
            rollouts.spending.refused,
        )
        outcomes = rollouts.play([rule], seeds, prices=Prices(self.cost, self.switch_cost))
        outcomes = outcomes.judged(self.validation.success_return).select(0)
        score = rollouts.learned_rule.conditions[0].score
        assert isinstance(score, Learning)
        experience = score.experience
        if experience.learned_from < experience.episodes:
            experience = experience.updated()
        # An episode in which the calls ran out gives its answers, but says nothing of its arm.
        counts = (outcomes.answers == outcomes.requests) | (rollouts.spending.refused == refused)
        kept = np.concatenate([np.ones(len(self._outcomes.lengths), dtype=bool), counts])
        self._outcomes = Outcomes.joined([self._outcomes, outcomes]).select(kept)
        self.experience = replace(experience, record=experience.record.take(kept))

    @property
    def disagreement(self) -> Disagreement:
        if self.experience.model is None:
            raise ValueError(
                "The expert gave no answer, so there is nothing to learn from. Check the expert, "
                "and allow it some steps with budget= and max_expert_calls=."
            )
        return Disagreement.of(self.experience.model)

    def candidate(self, arm: int, expert_steps: int = 1) -> CandidateRule:
        """The arm as a rule that no longer learns or explores."""
        score = self.disagreement
        if ARMS[arm].score == "gain":
            score = Gain.of(score.model)
        conditions = [Condition(score, -self.experience.threshold(arm), expert_steps)]
        if ARMS[arm].guarded:
            conditions.append(Condition(ExactStall(), 0.5 - self.settings.patience))
        return CandidateRule(self.maker.rule(*conditions))

    def estimate(self) -> Search:
        """Spend what calls are left on learning, and judge the arms by those very episodes."""
        self._play([*self.held_out, *self.seen], (1 - _STEP_SHARE) * self.max_steps)
        record, baselines = self.experience.record, self.maker.baselines()
        arms = [arm for arm in np.unique(record.arms).tolist() if arm > NEVER]
        if not arms:
            unknown = Outcomes._make(np.full((3, 1), np.nan) for _ in Outcomes._fields)
            return Search([self.candidate(FIRST_GUESS), *baselines], unknown, BestEstimate(0))
        columns = {}
        for name, values in self._outcomes._asdict().items():
            means = record.estimates(values.astype(float), of_help=name in _MEASURES_OF_HELP)
            columns[name] = means[[*arms, NEVER, ALWAYS], None]
        candidates = [*map(self.candidate, arms), *baselines]
        return Search(candidates, Outcomes(**columns), BestEstimate(len(record.arms)))
