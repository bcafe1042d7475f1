"""Envs and experts of teach-held-out.yaml."""

import gymnasium as gym
import numpy as np


class Puck(gym.Env):
    """Two thrusters push a puck to the origin. A step pays from 0 (far away) to 1 (on it).

    The thrusters are turned by `twist` radians, and a whirl of strength `whirl` drags the puck.
    """

    observation_space = gym.spaces.Box(-2.0, 2.0, (4,), np.float32)
    action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def __init__(self, twist: float = 0.0, whirl: float = 0.0) -> None:
        self.turn = np.array([[np.cos(twist), -np.sin(twist)], [np.sin(twist), np.cos(twist)]])
        self.whirl = whirl

    def drag(self) -> np.ndarray:
        return self.whirl * np.array([-self.position[1], self.position[0]])

    def _observation(self) -> np.ndarray:
        return np.concatenate([self.position, self.velocity]).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        self._steps = 0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple:
        push = self.turn @ np.clip(action, -1, 1) + self.drag()
        self.velocity = np.clip(0.9 * self.velocity + 0.2 * push, -2, 2)
        self.position = np.clip(self.position + 0.15 * self.velocity, -2, 2)
        self._steps += 1
        reward = float(np.exp(-3 * np.linalg.norm(self.position)))
        return self._observation(), reward, False, self._steps == 40, {}


class Docker:
    """A PD controller that allows for the twist and the whirl."""

    def act(self, observation: np.ndarray, env: gym.Env) -> np.ndarray:
        puck = env.unwrapped
        push = -5 * puck.position - 2.5 * puck.velocity - puck.drag()
        thrust = puck.turn.T @ push
        return (thrust / max(1.0, np.abs(thrust).max())).astype(np.float32)


class Reefs(gym.Env):
    """A boat must find the gap in each of three reefs, and earns a third for each that it passes.

    It sees its lane, the way left to the next reef, which reef that is, and where its chart has the
    gap. After a `storm` the second gap lies anywhere, which no observation shows, and the third
    lies one lane beside the charted one, which can be learned.
    """

    LANES, REEFS, SPACING = 5, 3, 8
    observation_space = gym.spaces.Box(-1.0, 1.0, (4,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, storm: bool = False) -> None:
        self.storm = storm

    @property
    def reef(self) -> int:
        return min(self._steps // self.SPACING, self.REEFS - 1)

    def _observation(self) -> np.ndarray:
        seen = [self.lane, self._chart[self.reef], self._steps % self.SPACING, self.reef]
        most = np.array([self.LANES, self.LANES, self.SPACING, self.REEFS]) - 1
        return (2 * np.array(seen) / most - 1).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.lane, moved, *self._chart = self.np_random.integers(self.LANES, size=5).tolist()
        self.gaps = list(self._chart)
        if self.storm:
            self.gaps[1:] = moved, min(self._chart[2] + 1, self.LANES - 1)
        self._steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple:
        self.lane = min(max(self.lane + int(action) - 1, 0), self.LANES - 1)
        is_in_gap = self.lane == self.gaps[self.reef]
        self._steps += 1
        at_reef = self._steps % self.SPACING == 0
        ended = (at_reef and not is_in_gap) or self._steps == self.REEFS * self.SPACING
        return self._observation(), (at_reef and is_in_gap) / self.REEFS, ended, False, {}


class Pilot:
    """Knows where the gaps really are."""

    def act(self, observation: np.ndarray, env: gym.Env) -> int:
        boat = env.unwrapped
        return 1 + int(np.sign(boat.gaps[boat.reef] - boat.lane))
