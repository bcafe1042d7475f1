import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from sb3_toys import (
    Cue,
    Drift,
    assert_wrapper_plays,
    cue_expert,
    drift_model,
    new_model,
    opinionated,
    play,
)
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from coordination import GateEnv, HelpRequestWrapper, HelpRule, evaluate, explore
from coordination.training import train_gate

QUICK = {"envs": 2, "n_steps": 64, "batch_size": 64, "learning_rate": 3e-3, "gamma": 0.0}


def blind_to_the_last_cue(observation):
    """Right on cues 0 and 1. On cue 2 it is wrong, and surer than ever."""
    return np.array([[9, 0, 0], [0, 9, 0], [20, 0, 0]])[observation.argmax()]


def drift_gate(**options):
    return GateEnv(Drift(), drift_model(), drift_model(seed=1), **options)


@pytest.mark.parametrize(("cost", "asks_on"), [(0.4, {2}), (1.6, set())])
def test_the_learned_gate_is_the_best_one_and_survives_saving(cost, asks_on, tmp_path):
    team = Cue, blind_to_the_last_cue, cue_expert
    rule = train_gate(*team, cost=cost, steps=1024, observe="observation", **QUICK)
    rule.save(tmp_path / "gate.rule")
    loaded = HelpRule.load(tmp_path / "gate.rule")
    assert loaded == rule
    env = HelpRequestWrapper(Cue(), *team[1:], loaded)
    for step in (step for seed in range(4) for step in play(env, seed)):
        assert step["help_requested"] == (step["observation"].argmax() in asks_on)
    result = evaluate(*team, loaded, cost=cost, seeds=range(8))
    assert_wrapper_plays(result, *team, rule, cost=cost)


def test_one_seed_trains_one_gate():
    team = Drift, drift_model(), drift_model(seed=1)
    first, again, other = (train_gate(*team, cost=0.1, steps=1, seed=s, **QUICK) for s in (0, 0, 1))
    assert first == again != other


def test_each_env_of_a_gate_has_its_own_stateful_expert():
    strangers = []

    class Attached:
        def reset(self, env, seed):
            self.env = env.unwrapped

        def act(self, observation, env):
            strangers.append(self.env is not env.unwrapped)
            return 0

    train_gate(
        Cue, blind_to_the_last_cue, Attached(), cost=0, steps=1, observe="observation", **QUICK
    )
    assert strangers and not any(strangers)


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "DQN"])
def test_a_gate_as_a_rule_plays_the_episodes_of_its_greedy_model(algorithm):
    costs = {"cost": 0.25, "switch_cost": 0.125}
    env = drift_gate(observe=("observation", "features", "distribution"), **costs)
    gate = opinionated(new_model(algorithm, env), seed=2)
    views = np.array([env.reset(seed=seed)[0] for seed in range(20)])
    policy = gate.policy
    head = policy.q_net.q_net[-1] if algorithm == "DQN" else policy.action_net
    with torch.no_grad():  # Balanced, so that it asks on some steps only.
        tensor = torch.as_tensor(views)
        z = policy.q_net(tensor) if algorithm == "DQN" else head(policy.mlp_extractor(tensor)[0])
        head.bias -= z.mean(dim=0)
    wrapper = HelpRequestWrapper(
        Drift(), drift_model(), drift_model(seed=1), env.as_rule(gate), **costs
    )
    for seed in range(6):
        view, _ = env.reset(seed=seed)
        for step in play(wrapper, seed):
            view, reward, terminated, truncated, info = env.step(
                gate.predict(view, deterministic=True)[0]
            )
            assert (reward, info["help_requested"]) == (step["reward"], step["help_requested"])
        assert terminated or truncated
    assert 0 < wrapper.help_rate < 1


def test_the_view_joins_what_was_asked_for_in_order():
    view, _ = drift_gate(observe=("distribution", "observation", "features")).reset(seed=5)
    pool = explore(Drift, drift_model(), seeds=[5])
    probabilities = torch.softmax(torch.as_tensor(pool.logits[0]), 0)
    expected = np.concatenate([probabilities, pool.observations[0], pool.features[0]])
    np.testing.assert_allclose(view, expected, atol=1e-6)


def test_a_truncated_episode_ends_on_a_view_of_its_last_observation():
    inner = gym.wrappers.TimeLimit(Drift(), 1)
    env = GateEnv(inner, drift_model(), drift_model(), observe="observation")
    env.reset(seed=0)
    view, _, _, truncated, _ = env.step(GateEnv.ACT)
    assert truncated and view.tolist() == inner.unwrapped.observe().tolist()
    with pytest.raises(RuntimeError, match="reset"):
        env.step(GateEnv.ACT)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_both_env_checkers_pass():
    check_env(drift_gate(), skip_render_check=True)
    sb3_check_env(drift_gate())


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="observes nothing"):
        drift_gate(observe=())
    with pytest.raises(ValueError, match="features"):
        GateEnv(Cue(), blind_to_the_last_cue, cue_expert)
    with pytest.raises(ValueError, match="0 to act or 1 to ask"):
        drift_gate().step(2)
    with pytest.raises(ValueError, match="PPO, A2C or DQN"):
        train_gate(Drift, drift_model(), drift_model(), cost=0, steps=1, algorithm="QRDQN")


def test_a_gate_that_cannot_be_stored_is_refused():
    env = drift_gate()
    with pytest.raises(ValueError, match="trained on it"):
        env.as_rule(drift_model())
    with pytest.raises(ValueError, match="plain arrays"):
        env.as_rule(new_model("PPO", env, network={"activation_fn": torch.nn.GELU}))
    with pytest.raises(ValueError, match="plain arrays"):
        env.as_rule(new_model("RecurrentPPO", env))
    with pytest.raises(ValueError, match="without VecNormalize"):
        env.as_rule(new_model("PPO", VecNormalize(DummyVecEnv([drift_gate]))))
