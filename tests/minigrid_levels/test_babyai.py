import copy

import numpy as np
import pytest
from minigrid.core.world_object import Box
from minigrid.utils.baby_ai_bot import BabyAIBot

from coordination.minigrid import BabyAIExpert, make_env


def start(name, seed):
    env, expert = make_env(f"BabyAI-{name}"), BabyAIExpert()
    env.reset(seed=seed)
    expert.reset(env, seed)
    return env, expert


def finish(env, expert, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    while True:
        action = rng.integers(7) if rng.random() < noise else expert.act(None, env)
        expert.observe(None, action)
        _, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            return reward


@pytest.mark.parametrize("name", ["PutNextLocal-v0", "UnlockLocal-v0", "GoToSeqS5R2-v0"])
def test_it_succeeds_among_random_actions(name):
    assert all(finish(*start(name, seed), noise=0.3, seed=seed) > 0 for seed in range(5))


def test_the_bot_hears_of_each_action_once(monkeypatch):
    heard = []
    stock = BabyAIBot.replan
    monkeypatch.setattr(BabyAIBot, "replan", lambda bot, a: heard.append(a) or stock(bot, a))
    env, expert = start("PutNextLocal-v0", 0)
    for action, times_asked in [(0, 2), (1, 0), (1, 1), (0, 0)]:
        for _ in range(times_asked):
            expert.act(None, env)
        expert.observe(None, action)
        env.step(action)
    assert heard == [None, 0, 1, 1]


def test_it_goes_on_after_the_novice_opens_a_box():
    env, expert = start("PickupLoc-v0", 0)
    env.unwrapped.grid.set(*env.unwrapped.front_pos, Box("red"))
    expert.observe(None, 5)
    env.step(5)
    assert finish(env, expert) > 0


def test_a_copy_made_with_its_env_plays_on_alone():
    env, expert = start("PutNextLocal-v0", 1)
    expert.observe(None, 0)
    env.step(0)
    twin = copy.deepcopy((env, expert))
    assert finish(*twin) == finish(env, expert) > 0


@pytest.mark.parametrize("env_id", ["MiniGrid-DoorKey-5x5-v0", "BabyAI-KeyInBox-v0"])
def test_it_refuses_levels_by_name(env_id):
    with pytest.raises(ValueError, match=f"cannot solve {env_id}"):
        BabyAIExpert().check(make_env(env_id))


def test_it_must_be_reset_on_the_env():
    env, _ = start("GoToObj-v0", 0)
    with pytest.raises(RuntimeError, match="not reset"):
        BabyAIExpert().act(None, env)
