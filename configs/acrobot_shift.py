"""Acrobot with a heavier lower link, and an expert that pumps energy. held-out.yaml names both."""

import gymnasium as gym
import numpy as np


def make_env(lower_mass: float = 1.0, lower_centre: float = 0.5) -> gym.Env:
    """By default this is Acrobot-v1."""
    env = gym.make("Acrobot-v1")
    env.unwrapped.LINK_MASS_2 = lower_mass
    env.unwrapped.LINK_COM_POS_2 = lower_centre
    return env


def pump(observation: np.ndarray) -> int:
    """Torque along the joint's motion always adds energy."""
    return 2 if observation[5] > 0 else 0
