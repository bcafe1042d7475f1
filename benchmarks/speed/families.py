"""The wrapped step beside an unwrapped `predict` loop, for each policy family at its default size.

The networks are untrained and the rule never asks, so both loops run one network a step.
"""

import json
import time

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3

from coordination import HelpRequestWrapper, HelpRule
from coordination.policies import SB3Policy

STEPS, ROUNDS = 300, 9
SMALL_BUFFER = {"buffer_size": 100}


def cartpole():
    return gym.make("CartPole-v1")


def pendulum():
    return gym.make("Pendulum-v1")


def pictures():
    space = gym.spaces.Box(0, 255, (3, 64, 64), np.uint8, seed=0)
    picture = space.sample()
    return TransformObservation(cartpole(), lambda _: picture, space)


FAMILIES = {
    "PPO, discrete": (PPO, "MlpPolicy", cartpole, {}),
    "PPO, Box": (PPO, "MlpPolicy", pendulum, {}),
    "DQN": (DQN, "MlpPolicy", cartpole, SMALL_BUFFER),
    "QRDQN": (QRDQN, "MlpPolicy", cartpole, SMALL_BUFFER),
    "SAC": (SAC, "MlpPolicy", pendulum, SMALL_BUFFER),
    "TD3": (TD3, "MlpPolicy", pendulum, SMALL_BUFFER),
    "RecurrentPPO": (RecurrentPPO, "MlpLstmPolicy", cartpole, {}),
    "PPO, Cnn": (PPO, "CnnPolicy", pictures, {}),
}


def unwrapped(make_env, model):
    env, state = make_env(), None
    observation, _ = env.reset(seed=0)
    while True:
        action, state = model.predict(observation, state)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            (observation, _), state = env.reset(), None
        yield


def wrapped(make_env, novice, score):
    bare, rule = make_env(), HelpRule(score, -np.inf)
    env = HelpRequestWrapper(bare, novice, lambda _: bare.action_space.sample(), rule)
    env.reset(seed=0)
    while True:
        _, _, terminated, truncated, _ = env.step(env.propose())
        if terminated or truncated:
            env.reset()
        yield


def microseconds(steps):
    start = time.perf_counter()
    for _ in range(STEPS):
        next(steps)
    return 1e6 * (time.perf_counter() - start) / STEPS


def main():
    medians = {}
    for name, (algorithm, policy, make_env, options) in FAMILIES.items():
        model = algorithm(policy, make_env(), seed=0, device="cpu", **options)
        score = "random" if algorithm is TD3 else "entropy"  # TD3 has no distribution.
        loops = (
            unwrapped(make_env, model),
            wrapped(make_env, model, score),
            wrapped(make_env, SB3Policy(model, batch_invariant=False), score),
        )
        # Interleaved, so that all feel the same drift of the machine.
        rounds = [[*map(microseconds, loops)] for _ in range(ROUNDS)]
        medians[name] = np.median(rounds, axis=0).tolist()
    print(json.dumps(medians))


if __name__ == "__main__":
    main()
