"""Novices that are `async`, or that have a memory of their own."""

import asyncio
import threading

import gymnasium as gym
import numpy as np
import pytest

from coordination import Coordinator, HelpRule, evaluate
from coordination.policies import Ensemble, FixedBatch, Prediction


def leaning(observation):
    return np.array([0.0, 1e4 * (observation[2] + 0.1 * observation[3])])


def returns(novice, rule=None, **options):
    rule = rule or HelpRule.never().replace(deterministic=True)
    return evaluate(cart, novice, lambda _: 0, rule, seeds=range(4), **options).returns.tolist()


def cart():
    return gym.make("CartPole-v1", max_episode_steps=60)


async def remote(observation):
    await asyncio.sleep(0)
    return leaning(observation)


class RemoteBatch:
    async def predict_batch(self, observations, context):
        return Prediction(logits=np.array([await remote(each) for each in observations]))


@pytest.mark.parametrize(
    "novice",
    [
        remote,
        lambda observation: remote(observation),
        RemoteBatch(),
        FixedBatch(RemoteBatch(), 3),
        Ensemble([remote, RemoteBatch()], act="first"),
    ],
)
def test_an_async_novice_plays_as_a_blocking_one(novice):
    rule = HelpRule("random", 0.3)
    assert returns(novice, rule) == returns(leaning, rule)


def test_a_steps_calls_overlap_and_an_error_cancels_the_others():
    begun, cancelled = [], threading.Event()

    async def failing(observation):
        begun.append(observation)
        if len(begun) in (2, 3, 4):
            try:
                await asyncio.sleep(60)
            finally:
                cancelled.set()
        while len(begun) < 4:
            await asyncio.sleep(0)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        returns(failing)
    assert cancelled.wait(10)


class Chunked:
    """Plans ten actions at a time."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.queue = []

    def __call__(self, observation):
        self.queue = self.queue or [leaning(observation)] * 10
        return self.queue.pop()


def played_by_hand(seed):
    env, novice, total, ended = cart(), Chunked(), 0.0, False
    observation, _ = env.reset(seed=seed)
    while not ended:
        observation, reward, *ends, _ = env.step(int(novice(observation).argmax()))
        total, ended = total + reward, any(ends)
    return total


@pytest.mark.parametrize("batch_size", [1, 3])
def test_each_episode_has_its_own_memory(batch_size):
    novice = Chunked()
    novice(np.ones(4))
    expected = [played_by_hand(seed) for seed in range(4)]
    assert returns(novice, batch_size=batch_size) == expected != returns(leaning)
    assert len(novice.queue) == 9


def test_deciding_again_does_not_use_up_the_memory():
    env = cart()
    rule = HelpRule.never().replace(deterministic=True)
    episode = Coordinator(Chunked(), rule, env.observation_space, env.action_space).begin()
    proposals = []
    for angle in [1] + [-1] * 10:
        for _ in range(2):
            decision = episode.decide([0, 0, angle, 0])
        proposals.append(decision.proposal)
        episode.commit()
    assert proposals == [1] * 10 + [0]


class Locked(Chunked):
    def __init__(self):
        self.queue, self.lock = [], threading.Lock()


class Seeded(Chunked):
    def __init__(self):
        self.queue = []

    def reset(self, seed): ...


class Batched(RemoteBatch):
    def reset(self): ...


@pytest.mark.parametrize("novice", [Locked(), Seeded(), Batched(), Chunked().__call__])
def test_a_memory_that_cannot_be_kept_apart_is_named(novice):
    with pytest.warns(RuntimeWarning, match="all episodes share it.*has_memory"):
        returns(novice)
