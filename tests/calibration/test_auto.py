import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from roads import GATE, JUMP, PIT, Road, confident, dithering, jumper
from toys import pole_expert, pole_novice

from coordination import AutoSettings, HelpRule, calibrate, calibrate_simulated, evaluate, explore
from coordination.calibration._auto_simulated import _hazards, ended_badly
from coordination.calibration._candidates import CandidateRule
from coordination.calibration._choice import SimplestNearBest
from coordination.calibration._validation import Validation
from coordination.rollouts import Outcomes, Rollouts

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


def test_simulated_auto_survives_shifts_that_it_never_saw(pool):
    tuned = calibrate_simulated(pool, Road, confident, dithering, cost=0.04, seeds=range(100, 160))
    for obstacles in [(GATE,), (PIT, PIT), ()]:
        result = on_test_levels(tuned.rule, *obstacles)
        assert result.success_rate == 1
        assert result.mean_return > on_test_levels(HelpRule.always(), *obstacles).mean_return + 0.1
    assert tuned.at_cost(0).rule.threshold == math.inf
    assert tuned.at_cost(10).rule.threshold == -math.inf


def test_no_loop_guard_where_staying_in_place_is_the_task():
    def make():
        return gym.make("CartPole-v1", max_episode_steps=60)

    def steady(observation):
        return [0.0, 40.0 * pole_expert(observation) - 20 + observation[0]]

    pool = explore(make, steady, seeds=range(12))
    rule = calibrate_simulated(pool, make, steady, pole_novice, cost=0.5, seeds=range(20, 40)).rule
    assert "mahalanobis" in rule.describe() and "without a new observation" not in rule.describe()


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


def test_which_endings_are_bad():
    fall = explore("CartPole-v1", lambda _: [0, 9], seeds=range(3))
    pits = explore(lambda: Road(PIT), confident, seeds=range(3))
    goals = explore(Road, confident, seeds=range(3))
    race = explore("MountainCar-v0", lambda o: [0, -99, 1e5 * o[1]], seeds=range(3))
    assert all(pool.terminated.all() for pool in (fall, pits, goals, race))
    assert [ended_badly(pool).sum() for pool in (fall, pits, goals, race)] == [3, 3, 0, 0]


def test_an_env_that_reports_success_is_taken_at_its_word():
    class Balanced(gym.Wrapper):
        """Pays 1 a step, as CartPole does, but ends in success."""

        def step(self, action):
            observation, _, terminated, truncated, _ = self.env.step(action)
            return observation, 1.0, terminated, truncated, {"is_success": terminated}

    def hazards(make):
        pool = explore(make, confident, seeds=range(5))
        with Rollouts(make, confident, jumper, {}) as rollouts:
            return _hazards(pool, [Validation(rollouts, pool.seeds)])

    assert not hazards(lambda: Balanced(Road()))
    assert hazards(lambda: gym.wrappers.TransformReward(Road(), lambda _: 1.0))


def test_the_never_baseline_of_one_simulated_score_never_asks(pool):
    tuned = calibrate_simulated(pool, Road, confident, dithering, cost=10, seeds=range(100, 120))
    only = tuned.only(tuned.candidates[0].score)
    assert only.best.baseline == "never"
    assert on_test_levels(only.rule, GATE).help_rate == 0
    assert on_test_levels(only.always.rule, GATE).help_rate == 1


def test_simulated_auto_hands_over_when_time_runs_out():
    class Drifting(Road):
        """Its noise is never seen twice, so that no loop shows, and it hides the gate."""

        def _seen(self):
            return np.array([self.np_random.integers(2**20), 0])

        observation_space = gym.spaces.Box(0, 2**20, (2,), np.int64)
        max_steps = 40

    pool = explore(Drifting, confident, seeds=range(20))
    rule = calibrate_simulated(
        pool, Drifting, confident, dithering, cost=0.04, seeds=range(40)
    ).rule
    result = evaluate(lambda: Drifting(GATE), confident, lambda _: JUMP, rule, seeds=range(50, 70))
    assert "wait" in [each.score.name for each in rule.conditions] and result.success_rate == 1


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


def test_simulated_auto_takes_no_risk_where_a_new_danger_would_not_show():
    def lake(*rows):
        return lambda: gym.make("FrozenLake-v1", desc=list(rows), is_slippery=False)

    def along_the_top(cell):
        return [0.0, 6.0, 0.0, 0.0] if cell == 2 else [0.0, 0.0, 6.0, 0.0]

    def chosen(make):
        pool = explore(make, along_the_top, seeds=range(20))
        options = {"cost": 0.15, "seeds": range(100, 160)}
        return calibrate_simulated(pool, make, along_the_top, lambda _: np.zeros(4), **options).best

    assert chosen(lake("SFF", "HHG")).baseline == "always"
    assert chosen(lake("SFF", "FFG")).baseline is None
