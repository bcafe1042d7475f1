import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from roads import GATE, JUMP, PIT, Road, confident, dithering, jumper
from toys import pole_expert, pole_novice

from coordination import AutoSettings, HelpRule, calibrate, calibrate_simulated, evaluate, explore
from coordination.calibration._candidates import CandidateRule
from coordination.calibration._choice import SimplestNearBest
from coordination.calibration._learning import _estimates
from coordination.learning import ALWAYS, Arm, Bandit
from coordination.rollouts import Outcomes

pytestmark = pytest.mark.filterwarnings("ignore::coordination.CalibrationWarning")


@pytest.fixture(scope="module")
def pool():
    return explore(Road, confident, seeds=range(20))


def on_test_levels(rule, *obstacles):
    return evaluate(
        lambda: Road(*obstacles), confident, jumper, rule, cost=0.04, seeds=range(500, 560)
    )


def test_auto_catches_confident_failures_that_no_logit_score_can(pool, tmp_path):
    arguments = pool, lambda: Road(GATE, PIT), confident, jumper
    tuned = calibrate(*arguments, score="auto", cost=0.04, seeds=range(100, 160))
    logit = calibrate(*arguments, score="max_logit", cost=0.04, seeds=range(100, 160))
    tuned.rule.save(tmp_path / "auto.rule")
    result = on_test_levels(HelpRule.load(tmp_path / "auto.rule"), GATE, PIT)
    assert result.success_rate == 1 and (result.requests == 2).all()
    assert result.mean_return > on_test_levels(logit.rule, GATE, PIT).mean_return + 0.3
    assert tuned.explanation.startswith("Ask ") and "simplest" in tuned.explanation


def test_auto_learns_where_nothing_looks_new():
    def make():
        return Road(PIT, PIT)

    pool = explore(make, dithering, seeds=range(40))
    tuned = calibrate(pool, make, confident, jumper, cost=0.04, seeds=range(100, 160))
    assert "learned risk" in tuned.explanation
    assert (on_test_levels(tuned.rule, PIT, PIT).requests == 2).all()


def test_auto_leaves_a_good_novice_alone_and_obeys_a_budget(pool):
    tune = partial(calibrate, settings=AutoSettings(passes=2))
    assert tune(pool, Road, confident, jumper, seeds=range(12)).rule.threshold == -math.inf
    arguments = pool, lambda: Road(GATE, GATE), confident, jumper
    assert max(c.mean_requests for c in tune(*arguments, budget=1, seeds=range(9)).candidates) == 1


def test_auto_can_be_certified_on_levels_that_the_search_did_not_see(pool):
    arguments = pool, lambda: Road(GATE, PIT), confident, jumper
    tuned = calibrate(
        *arguments, min_success=0.9, seeds=range(120), settings=AutoSettings(passes=3)
    )
    assert "80 of 80 levels" in tuned.explanation and tuned.best.mean_requests == 2


def test_a_complex_rule_wins_only_if_its_lead_is_more_than_noise():
    simple = HelpRule("stall", -1.5)
    rules = [CandidateRule(simple), CandidateRule(HelpRule.any_of(simple, HelpRule("margin", 0.2)))]
    outcomes = Outcomes.blank(2, 200)._replace(lengths=np.ones((2, 200)))
    rng = np.random.default_rng(0)
    base, noise = rng.normal(size=(2, 200))
    noise = 0.3 * (noise - noise.mean())
    for gain, winner in ((0.01, 0), (0.1, 1)):
        assert (
            SimplestNearBest()(rules, outcomes, np.array([base, base + noise + gain]))[0] == winner
        )


def test_without_a_race_auto_still_learns_which_disagreements_are_harmless(pool):
    class AlwaysJumps:
        def act(self, observation, env):
            return JUMP

    team = pool, partial(Road, PIT, PIT), confident, AlwaysJumps()
    tuned = calibrate(*team, cost=0.04, seeds=range(100, 260), max_expert_calls=2500)
    # The expert disagrees at all twelve steps, but only the two pits matter.
    assert tuned.estimated and on_test_levels(tuned.rule, PIT, PIT).requests.mean() < 4


def estimated_returns(levels, returns, alone):
    """At levels 2, 4, 6 and always. Few of an episode's 150 steps are sure mistakes."""
    figures = np.array([[each, 0, 0, 0, 3, 12, 50, 95, 125, 150] for each in returns], float)
    bandit = Bandit.for_frozen_novice().after([Arm(each) for each in levels], 1000, figures)
    steps, asked = np.full(len(levels), 150), figures[range(len(levels)), 3 + levels // 2]
    played = Outcomes.blank(1, len(levels)).select(0)._replace(lengths=steps, requests=asked)
    unhelped = Outcomes.blank(1, len(levels))._replace(env_returns=np.array([alone]))
    arms = [Arm(2), Arm(4), Arm(6), ALWAYS]
    return _estimates(bandit, played._replace(env_returns=returns), unhelped, arms, 0.5)


@pytest.mark.parametrize("seed", range(5))
def test_capped_estimates_find_a_cliff_between_two_thresholds(seed):
    levels, noise = np.repeat([2, 4, 6, 12], 12), np.random.default_rng(seed).normal(0, 10, (2, 48))
    found = estimated_returns(levels, np.where(levels > 2, 125, 70) + noise[0], 60 + noise[1])
    assert found.env_returns == pytest.approx([70, 125, 125, 125], abs=16)
    assert found.requests == pytest.approx([3, 12, 50, 150])


@pytest.mark.parametrize("seed", range(5))
def test_one_lucky_episode_of_the_expert_does_not_become_its_estimate(seed):
    levels, rng = np.repeat([12, 6, 8, 10], [1, 20, 20, 20]), np.random.default_rng(seed)
    returns = np.append(300, rng.permutation([0, 300] * 30))
    found = estimated_returns(levels, returns, rng.normal(50, 20, 61))
    assert found.env_returns[-1] == pytest.approx(150, abs=60)


def test_a_simulation_needs_a_score_that_can_do_without_the_expert(pool):
    tune = partial(calibrate_simulated, pool, Road, confident, dithering, seeds=range(4))
    with pytest.raises(TypeError, match="score"):
        tune()
    with pytest.raises(ValueError, match=r"'auto' learns from the real.*HelpRule.learning"):
        tune(score="auto")


def test_the_never_baseline_of_one_simulated_score_never_asks(pool):
    tuned = calibrate_simulated(
        pool, Road, confident, dithering, score="margin", cost=10, seeds=range(100, 120)
    )
    only = tuned.only(tuned.candidates[0].score)
    assert only.best.baseline == "never"
    assert on_test_levels(only.rule, GATE).help_rate == 0
    assert on_test_levels(only.always.rule, GATE).help_rate == 1


def test_the_loop_guard_is_dropped_where_the_learned_score_suffices(pool):
    tuned = calibrate(pool, lambda: Road(GATE), confident, jumper, cost=0.04, seeds=range(100, 140))
    assert any(len(each.rule.conditions) == 2 for each in tuned.candidates)
    assert len(tuned.rule.conditions) == 1 and tuned.best.mean_requests == 1


def test_auto_does_not_pay_for_an_expert_that_is_no_better(pool):
    tuned = calibrate(pool, Road, confident, lambda _: JUMP, cost=0.01, seeds=range(100, 124))
    assert tuned.best.baseline == "never"


def test_long_episodes_stay_within_the_env_steps_of_the_settings():
    def make():
        return gym.make("CartPole-v1", max_episode_steps=50)

    pool = explore(make, pole_novice, seeds=range(4))
    settings = AutoSettings(steps_per_seed=100, gain=False)
    tuned = calibrate(pool, make, pole_novice, pole_expert, seeds=range(32), settings=settings)
    assert tuned.env_steps <= 100 * 64


@pytest.mark.parametrize(
    ("options", "message"),
    [({"passes": 0}, "passes"), ({"exploration": 2}, "between 0 and 1"), ({"gain": 1}, "True or")],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        AutoSettings(**options)
