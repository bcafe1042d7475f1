from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from roads import GATE, JUMP, PIT, Road, confident, jumper
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import play

from coordination import (
    AutoSettings,
    Coordinator,
    HelpRequestWrapper,
    HelpRule,
    VecHelpRequestWrapper,
    VectorHelpRequestWrapper,
    evaluate,
)

DATA = Path(__file__).parents[1] / "data"
HARD, COST = partial(Road, GATE, PIT), 0.04
# The return of the expert is 0.88. Alone it makes 12 requests, and 2 suffice.
EXPERT_ALONE, BEST = 0.88 - 12 * COST, 0.88 - 2 * COST


def run(rule, seeds, make=HARD, expert=jumper, **options):
    return evaluate(make, confident, expert, rule, seeds=seeds, **({"cost": COST} | options))


@pytest.fixture(scope="module")
def learned():
    return run(HelpRule.learning(), range(100))


def test_it_begins_by_asking_and_ends_near_the_best_rule(learned):
    assert learned.returns[1] == pytest.approx(EXPERT_ALONE)
    assert learned.mean_return > EXPERT_ALONE + 0.25
    assert learned.returns[-30:].mean() > BEST - 0.08


def test_the_wrapper_and_the_coordinator_learn_as_evaluate_does(learned):
    wrapper = HelpRequestWrapper(HARD(), confident, jumper, HelpRule.learning(), cost=COST)
    env = HARD()
    coordinator = Coordinator(
        confident, HelpRule.learning(), env.observation_space, env.action_space, cost=COST
    )
    for seed in range(24):
        coordinator.reset(seed=seed)
        observation, ended, asked = env.reset(seed=seed)[0], False, []
        while not ended:
            decision = coordinator.decide(observation)
            answer = jumper(observation) if decision.ask else None
            observation, reward, *ends, _ = env.step(
                decision.proposal if answer is None else answer
            )
            coordinator.commit(answer, reward=reward, terminated=ends[0], truncated=ends[1])
            ended, asked = any(ends), [*asked, decision.ask]
        assert [info["help_requested"] for info in play(wrapper, seed)] == asked
        assert sum(asked) == learned.requests[seed]
    assert wrapper.rule == coordinator.rule != HelpRule.learning()


@pytest.mark.parametrize("kind", ["Gymnasium", "SB3"])
def test_it_learns_in_vector_wrappers(kind):
    team = confident, jumper, HelpRule.learning()
    if kind == "SB3":
        env = VecHelpRequestWrapper(DummyVecEnv([HARD] * 4), *team, cost=COST)
        env.seed(0)
        env.reset()
    else:
        env = VectorHelpRequestWrapper(gym.vector.SyncVectorEnv([HARD] * 4), *team, cost=COST)
        env.reset(seed=0)
    for _ in range(300):
        env.step(env.propose())
    assert run(env.rule, range(500, 520)).mean_return > BEST - 0.15


def test_it_goes_on_learning_after_a_save_and_load(tmp_path):
    rule = run(HelpRule.learning(), range(21)).rule
    rule.save(tmp_path / "rule")
    kept, loaded = (run(each, range(21, 40)) for each in (rule, HelpRule.load(tmp_path / "rule")))
    np.testing.assert_array_equal(loaded.returns, kept.returns)
    assert loaded.rule == kept.rule != rule


def test_the_version_1_file_keeps_its_answers_and_returns_and_goes_on_learning():
    path = DATA / "learning-v1.rule"
    rule, stored = HelpRule.load(path), np.load(path)
    known = rule.conditions[0].score.known
    assert known.answers == len(stored["0/answers.inputs"]) + stored["0/recent.answered"].sum() > 0
    np.testing.assert_array_equal(known.bandit.returns, stored["0/record.returns"])
    later = run(rule, range(40, 70))
    assert later.mean_return > EXPERT_ALONE + 0.2
    assert "from 40 episodes" in rule.describe() and "from 70 episodes" in later.rule.describe()


def test_a_version_1_file_keeps_more_answers_than_a_new_rule_would(monkeypatch):
    monkeypatch.setattr("coordination.learning.expert_model._model._SMALL_STORE", (20, 10**9))
    rules = HelpRule.load(DATA / "learning-v1.rule"), run(HelpRule.learning(), range(20)).rule
    stored, new = (rule.conditions[0].score.known.model for rule in rules)
    assert len(stored.answers) == stored.count > 20 == len(new.answers) < new.count


def test_the_version_3_file_keeps_its_gain_and_goes_on_learning():
    rule = HelpRule.load(DATA / "learning-v3.rule")
    known = rule.conditions[0].score.known
    assert (known.answers, known.bandit.total, known.gains.trials) == (77, 24, 15)
    assert run(rule, range(40, 70)).mean_return > BEST - 0.15


def test_the_saved_examples_of_todays_fixed_scores_act_as_they_did():
    at_obstacles = {"disagreement": [-0.9999, -1.0], "gain": [-9.0646, -12.4972]}
    for condition in HelpRule.load(DATA / "learned-v2.rule").conditions:
        steps = run(HelpRule(condition.score, -0.5), [100], record=True).episodes
        assert np.flatnonzero(steps.asked).tolist() == [3, 5]
        expected = at_obstacles.pop(condition.score.name)
        assert steps.confidence[steps.asked] == pytest.approx(expected, abs=1e-3)
    assert not at_obstacles


def test_it_respects_a_budget():
    result = run(HelpRule.learning(budget=3), range(40))
    assert result.requests.max() == 3


@pytest.mark.parametrize(
    ("make", "expert", "cost"),
    [(Road, lambda _: JUMP, COST), (HARD, jumper, 2.0)],
    ids=["the expert is no better", "help is too dear"],
)
def test_it_stops_asking_where_help_does_not_pay(make, expert, cost):
    requests = run(HelpRule.learning(), range(100), make, expert, cost=cost).requests
    assert requests[1] == 12 and requests[-40:].mean() < 1


def test_free_help_is_seldom_gambled_away():
    # Over seeds the share is 0.45 to 0.8. Without the lead that each agent alone gets, it is 0.1.
    assert (run(HelpRule.learning(), range(50), cost=0.0).requests == 12).mean() > 0.25


def test_it_explores_unless_told_not_to():
    def needless(settings):
        return run(HelpRule.learning(settings=settings), range(30)).requests[10:].sum()

    assert needless(AutoSettings(exploration=0.5)) > needless(AutoSettings(exploration=0)) + 10


def test_without_rewards_it_warns_and_still_learns_where_the_expert_disagrees():
    env = HARD()
    coordinator = Coordinator(
        confident, HelpRule.learning(), env.observation_space, env.action_space
    )
    with pytest.warns(UserWarning, match=r"commit\(reward=\)"):
        for seed in range(20):
            coordinator.reset(seed=seed)
            observation, ended = env.reset(seed=seed)[0], False
            while not ended:
                decision = coordinator.decide(observation)
                answer = jumper(observation) if decision.ask else None
                coordinator.commit(answer)
                observation, _, *ends, _ = env.step(decision.proposal if answer is None else answer)
                ended = any(ends)
    assert coordinator.help_rate < 0.5
    assert not coordinator.rule.conditions[0].score.known.bandit.counts.any()
