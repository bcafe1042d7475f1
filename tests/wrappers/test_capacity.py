import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import Script, echo, go_right

from coordination import Coordinator, HelpRule, VecHelpRequestWrapper, VectorHelpRequestWrapper


def makers(scripts):
    return [lambda script=script: Script(script) for script in scripts]


def by_vector(scripts, rule, capacity):
    vector = gym.vector.SyncVectorEnv(makers(scripts))
    env = VectorHelpRequestWrapper(vector, echo, go_right, rule, cost=0.25, capacity=capacity)
    env.reset(seed=0)
    for _ in scripts[0]:
        _, rewards, _, _, info = env.step(env.propose())
        yield info["help_requested"].tolist(), info["help_waiting"].tolist(), rewards.tolist()


def by_sb3(scripts, rule, capacity):
    vector = DummyVecEnv(makers(scripts))
    env = VecHelpRequestWrapper(vector, echo, go_right, rule, cost=0.25, capacity=capacity)
    env.seed(0)
    env.reset()
    for _ in scripts[0]:
        _, rewards, _, infos = env.step(env.propose())
        asked, waiting = (
            [each[key] for each in infos] for key in ("help_requested", "help_waiting")
        )
        yield asked, waiting, rewards.tolist()


def by_coordinator(scripts, rule, capacity):
    env = Script([0])
    coordinator = Coordinator(echo, rule, env.observation_space, env.action_space, cost=0.25)
    episodes = [coordinator.begin(seed) for seed in range(len(scripts))]
    for observations in zip(*scripts, strict=True):
        for episode, observation in zip(episodes, observations, strict=True):
            episode.decide([observation])
        decisions = coordinator.allocate(episodes, capacity)
        infos = [episode.commit(1 if episode.decision.ask else None) for episode in episodes]
        waiting = [decision.waiting for decision in decisions]
        assert waiting == [info["help_waiting"] for info in infos]
        rewards = [info["executed_action"] - 0.25 * info["help_requested"] for info in infos]
        yield [decision.ask for decision in decisions], waiting, rewards


WAYS = [by_vector, by_sb3, by_coordinator]


@pytest.mark.parametrize("way", WAYS)
def test_the_least_confident_are_served_and_the_others_keep_their_budget(way):
    scripts = [[-1, -1, -1], [-3, -3, -3], [-2, -2, -2], [5, 5, 5]]
    no, yes = False, True
    assert list(way(scripts, HelpRule("max_logit", 0, budget=1), 1)) == [
        ([no, yes, no, no], [yes, no, yes, no], [0, 0.75, 0, 0]),
        ([no, no, yes, no], [yes, no, no, no], [0, 0, 0.75, 0]),
        ([yes, no, no, no], [no, no, no, no], [0.75, 0, 0, 0]),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_a_request_in_progress_keeps_the_expert(way):
    scripts = [[-1, 5, 5, 5], [5, -9, -9, 5]]
    steps = way(scripts, HelpRule("max_logit", 0, min_expert_steps=2), 1)
    assert [asked.index(True) for asked, _, _ in steps] == [0, 0, 1, 1]


@given(
    st.lists(st.lists(st.integers(-2, 1), min_size=4, max_size=4), min_size=1, max_size=5),
    st.integers(0, 5),
)
def test_all_ways_agree_and_fill_the_capacity(scripts, capacity):
    first, *others = (list(way(scripts, HelpRule("max_logit", 0), capacity)) for way in WAYS)
    assert others == [first, first]
    for (asked, waiting, _), confidences in zip(first, np.transpose(scripts), strict=True):
        assert np.add(asked, waiting, dtype=int).tolist() == (confidences < 0).tolist()
        assert sum(asked) == min(capacity, (confidences < 0).sum())
        assert confidences[asked].max(initial=-9) <= confidences[waiting].min(initial=9)


def test_equal_needs_take_turns():
    served = np.sum([step[0] for step in by_vector([[-1] * 200] * 4, HelpRule.always(), 1)], axis=0)
    assert served.sum() == 200
    assert served.min() > 25


def test_bad_allocations_are_refused():
    env = Script([0])
    coordinator, other = (
        Coordinator(echo, HelpRule.always(), env.observation_space, env.action_space)
        for _ in range(2)
    )
    episode = coordinator.begin()
    with pytest.raises(RuntimeError, match="Call decide"):
        coordinator.allocate([episode], 1)
    episode.decide([0])
    with pytest.raises(ValueError, match="listed twice"):
        coordinator.allocate([episode, episode], 1)
    with pytest.raises(ValueError, match="from this coordinator"):
        other.allocate([episode], 1)
    with pytest.raises(ValueError, match="capacity"):
        coordinator.allocate([episode], -1)
    assert coordinator.allocate([], 1) == []
    assert coordinator.allocate([episode], 0)[0].waiting
    assert coordinator.allocate([episode], 1)[0].ask
