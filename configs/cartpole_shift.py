"""CartPole with another pole, and an expert that knows the physics. cartpole.yaml names both."""

import functools

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from scipy.linalg import solve_continuous_are


class ShiftedCartPole(CartPoleEnv):
    def __init__(self, half_length: float, start_spread: float) -> None:
        super().__init__()
        self.length = half_length
        self.polemass_length = self.masspole * half_length
        self._start = {"low": -start_spread, "high": start_spread}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return super().reset(seed=seed, options=options or self._start)


def make_env(half_length: float = 0.5, start_spread: float = 0.05) -> gym.Env:
    """By default this is CartPole-v0."""
    return gym.wrappers.TimeLimit(ShiftedCartPole(half_length, start_spread), 200)


def _gains(half_length: float, pole_mass: float, total_mass: float, gravity: float) -> np.ndarray:
    """The linear-quadratic regulator for the dynamics near the upright pole."""
    reach = half_length * (4 / 3 - pole_mass / total_mass)
    recoil = pole_mass * half_length / total_mass
    fall, tilt = gravity / reach, -1 / (total_mass * reach)
    drift = np.array([[0, 1, 0, 0], [0, 0, -recoil * fall, 0], [0, 0, 0, 1], [0, 0, fall, 0]])
    push = np.array([[0], [1 / total_mass - recoil * tilt], [0], [tilt]])
    value = solve_continuous_are(drift, push, np.diag([1.0, 1.0, 300.0, 10.0]), np.eye(1))
    return (push.T @ value)[0]


class Regulator:
    """Reads the pole's length from the env, which the novice cannot."""

    def __init__(self) -> None:
        self._gains = functools.cache(_gains)

    def act(self, observation: np.ndarray, env: gym.Env) -> int:
        cart = env.unwrapped
        gains = self._gains(cart.length, cart.masspole, cart.total_mass, cart.gravity)
        return int(gains @ observation < 0)
