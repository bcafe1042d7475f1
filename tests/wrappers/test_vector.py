"""The single, the Gymnasium-vector and the SB3-vector wrapper play the same episodes."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from sb3_toys import Cue, Drift, cue_expert, drift, drift_model, play
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

from coordination import (
    HelpRequestWrapper,
    HelpRule,
    VecHelpRequestWrapper,
    VectorHelpRequestWrapper,
)
from coordination.policies import Prediction

ENVS, EPISODES, SEED = 3, 3, 40
SEED_OF_MIXED_CUES = 9
COSTS = {"cost": 0.75, "switch_cost": 0.125}
TEAMS = {
    "plain": ("PPO", "discrete", "Mlp", HelpRule("margin", 0.3)),
    "recurrent": ("RecurrentPPO", "multi", "Mlp", HelpRule("random", 0.4, min_expert_steps=2)),
    "masked": ("MaskablePPO", "binary", "Mlp", HelpRule("random", 0.6, budget=2)),
    "box": ("SAC", "box", "MultiInput", HelpRule("random", 0.5)),
}


def team(name):
    algorithm, actions, view, rule = TEAMS[name]
    models = (drift_model(algorithm, actions, view, seed) for seed in (0, 1))
    return drift(actions, view), *models, rule


def facts(info, reward):
    names = ("help_requested", "confidence", "env_reward", "help_requests", "help_rate")
    action = np.asarray(info["executed_action"]).tolist()
    return *(info.get(name) for name in names), action, np.float32(reward)


@cache
def single_steps(name):
    """For each env, the steps of its first episodes. Only the first is seeded."""
    make_env, *agents = team(name)
    found = []
    for slot in range(ENVS):
        env = HelpRequestWrapper(make_env(), *agents, **COSTS)
        seeds = [SEED + slot] + [None] * (EPISODES - 1)
        found.append([facts(step, step["reward"]) for seed in seeds for step in play(env, seed)])
    assert {step[0] for steps in found for step in steps} == {False, True}
    return found


def assert_same_as_single(name, env, steps):
    for ours, expected in zip(steps, single_steps(name), strict=True):
        assert ours[: len(expected)] == expected
    assert env.total_steps == sum(map(len, steps))
    assert env.total_requests == sum(step[0] for each in steps for step in each)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("vector_class", "name"),
    [*((SyncVectorEnv, name) for name in TEAMS), (AsyncVectorEnv, "masked")],
)
def test_gymnasium_vector_equals_single(vector_class, name, mode):
    make_env, *agents = team(name)
    inner = vector_class([make_env] * ENVS, autoreset_mode=mode)
    wrapper = VectorHelpRequestWrapper(inner, *agents, **COSTS)
    env, steps = DictInfoToList(wrapper), [[] for _ in range(ENVS)]
    env.reset(seed=SEED)
    for _ in range(8 * EPISODES):
        _, rewards, terminated, truncated, infos = env.step(wrapper.propose())
        for slot, info in enumerate(infos):
            if "confidence" in (info := info.get("final_info", info)):
                steps[slot].append(facts(info, rewards[slot]))
            else:
                assert mode is AutoresetMode.NEXT_STEP and rewards[slot] == 0
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})
    env.close()
    assert_same_as_single(name, wrapper, steps)


@pytest.mark.parametrize(
    ("make_vec", "name"),
    [
        *((DummyVecEnv, name) for name in TEAMS),
        (lambda makers: SubprocVecEnv(makers, "fork"), "masked"),
    ],
)
def test_sb3_vec_equals_single(make_vec, name):
    make_env, *agents = team(name)
    env = VecHelpRequestWrapper(make_vec([make_env] * ENVS), *agents, **COSTS)
    env.seed(SEED)
    env.reset()
    steps = [[] for _ in range(ENVS)]
    for _ in range(8 * EPISODES):
        _, rewards, _, infos = env.step(env.propose())
        for slot, info in enumerate(infos):
            steps[slot].append(facts(info, rewards[slot]))
    env.close()
    assert_same_as_single(name, env, steps)


class Counting:
    """Unsure of the first cue alone."""

    def __init__(self):
        self.batches = []

    def predict_batch(self, observations, context):
        self.batches.append(len(observations))
        return Prediction(logits=observations * [0, 9, 9])


def cue_wrapper(kind, novice=None, rule=None, **costs):
    arguments = novice or Counting(), cue_expert, rule or HelpRule("margin", 0.5)
    if kind == "sb3":
        env = VecHelpRequestWrapper(DummyVecEnv([Cue] * 4), *arguments, **costs)
        env.seed(SEED_OF_MIXED_CUES)
        return env, env.reset()
    env = VectorHelpRequestWrapper(SyncVectorEnv([Cue] * 4), *arguments, **costs)
    return env, env.reset(seed=SEED_OF_MIXED_CUES)[0]


@pytest.mark.parametrize("kind", ["sb3", "gymnasium"])
def test_one_forward_pass_a_step(kind):
    env, _ = cue_wrapper(kind)
    for _ in range(5):
        env.step(env.propose())
    assert env.novice.batches == [4] * 5


@pytest.mark.parametrize("kind", ["sb3", "gymnasium"])
def test_only_the_envs_that_ask_get_the_expert_and_the_callers_array_is_kept(kind):
    env, observations = cue_wrapper(kind, cost=0.25)
    cues = observations.argmax(axis=1)
    assert 0 < (cues == 0).sum() < 4
    wrong = (cues + 1) % 3
    rewards = env.step(wrong)[1]
    assert rewards.tolist() == np.where(cues == 0, 0.75, 0).tolist()
    assert wrong.tolist() == ((cues + 1) % 3).tolist()


@pytest.mark.parametrize("kind", ["sb3", "gymnasium"])
def test_a_wrong_number_of_actions_is_refused(kind):
    with pytest.raises(ValueError, match="for 4 envs"):
        cue_wrapper(kind)[0].step(np.zeros(3, int))


def test_vector_infos_keep_their_types_when_the_first_env_never_asks():
    env, _ = cue_wrapper("gymnasium", rule=HelpRule("margin", 0.5), cost=1)
    for _ in range(8):
        info = env.step(env.propose())[4]
    assert info["help_requested"].dtype == bool
    for name in ("help_rate", "confidence", "env_reward", "help_cost"):
        assert info[name].dtype == np.float64
    assert info["help_rate"].tolist() == (info["help_requests"] / 8).tolist()


def test_a_step_that_only_resets_is_no_step_and_no_request():
    env, _ = cue_wrapper("gymnasium", rule=HelpRule.always(), cost=0.5)
    rewards = [env.step(env.propose())[1][0] for _ in range(10)]
    assert rewards == [0.5] * 8 + [0, 0.5]
    assert env.total_steps == env.total_requests == 36


def test_without_autoreset_a_step_after_the_end_is_refused():
    inner = SyncVectorEnv([Drift] * 4, autoreset_mode=AutoresetMode.DISABLED)
    env = VectorHelpRequestWrapper(inner, drift_model(), drift_model(), HelpRule.never())
    env.reset(seed=0)
    with pytest.raises(RuntimeError, match="reset_mask"):
        for _ in range(8):
            env.step(env.propose())


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("recorded", ["in each env", "on the vector"])
def test_inner_episode_statistics_include_the_cost(mode, recorded):
    if recorded == "in each env":
        makers = [lambda: gym.wrappers.RecordEpisodeStatistics(Cue())] * 2
        inner = SyncVectorEnv(makers, autoreset_mode=mode)
    else:
        inner = RecordEpisodeStatistics(SyncVectorEnv([Cue] * 2, autoreset_mode=mode))
    env = VectorHelpRequestWrapper(inner, Counting(), cue_expert, HelpRule.always(), cost=0.25)
    env.reset(seed=0)
    for _ in range(8):
        info = env.step(env.propose())[4]
    assert (info if "episode" in info else info["final_info"])["episode"]["r"].tolist() == [6, 6]


@pytest.mark.parametrize("place", ["inside", "outside", "vec inside", "vec outside", "both"])
def test_evaluate_policy_sees_the_cost_once_wherever_the_monitor_is(place):
    class Idle:
        def predict(self, observations, **_):
            return np.zeros(len(observations), int), None

    arguments = Counting(), cue_expert, HelpRule.always()
    if place.startswith("vec"):
        venv = DummyVecEnv([Cue] * 2)
        venv = VecMonitor(venv) if place == "vec inside" else venv
        env = VecHelpRequestWrapper(venv, *arguments, cost=0.25)
        env = VecMonitor(env) if place == "vec outside" else env
    else:
        env = HelpRequestWrapper(
            Cue() if place == "outside" else Monitor(Cue()), *arguments, cost=0.25
        )
        env = env if place == "inside" else Monitor(env)
    assert evaluate_policy(Idle(), env, n_eval_episodes=2) == (6, 0)


def test_set_attr_reaches_the_vec_wrapper_under_other_wrappers():
    inner, _ = cue_wrapper("sb3")
    outer = VecNormalize(inner)
    outer.set_attr("threshold", np.inf)
    assert outer.get_attr("threshold") == [np.inf] * 4
    assert all(info["help_requested"] for info in outer.step(inner.propose())[3])
    with pytest.raises(ValueError, match="share one threshold"):
        outer.set_attr("threshold", 0.0, indices=[0])


def test_an_expert_that_reads_the_env_gets_its_own_or_is_told_why_not():
    class Peeking:
        def act(self, observation, env):
            return env.unwrapped.cue

    arguments = Counting(), Peeking(), HelpRule.always()
    env = VecHelpRequestWrapper(DummyVecEnv([Cue] * 4), *arguments)
    env.seed(0)
    env.reset()
    assert env.step(env.propose())[1].tolist() == [1] * 4
    env = VecHelpRequestWrapper(SubprocVecEnv([Cue], "fork"), *arguments)
    env.reset()
    with pytest.raises(ValueError, match="DummyVecEnv"):
        env.step(env.propose())
    env.close()


def test_each_wrapper_names_the_one_that_fits():
    arguments = Counting(), cue_expert, HelpRule.never()
    with pytest.raises(TypeError, match="VecHelpRequestWrapper"):
        VectorHelpRequestWrapper(DummyVecEnv([Cue]), *arguments)
    with pytest.raises(TypeError, match="VectorHelpRequestWrapper"):
        VecHelpRequestWrapper(SyncVectorEnv([Cue]), *arguments)
