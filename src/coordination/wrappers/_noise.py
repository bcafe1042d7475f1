"""Random action noise."""

from typing import Any

import gymnasium as gym
import numpy as np

from coordination._checks import check_share
from coordination._streams import Stream, next_key, uniforms
from coordination.policies import MultiDiscreteActions, Prediction, actions_of


class RandomActionNoise(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces the action, whoever chose it, by a uniform one with some probability.

    The noise depends only on the episode's seed and the step number.

    Args:
        env: A Gymnasium env with a discrete or a bounded action space.
        probability: How often the action is replaced, from 0 to 1.
    """

    copy_safe = True

    def __init__(self, env: gym.Env, probability: float) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, probability=probability)
        gym.Wrapper.__init__(self, env)
        self.probability = check_share("The action noise", probability)
        space = env.action_space
        is_unbounded = isinstance(space, gym.spaces.Box) and not space.is_bounded()
        if is_unbounded or not actions_of(space).width:
            raise ValueError(f"{space} has no uniform action. Bound it, or leave the noise out.")
        self._key = next_key(None)
        self._step = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._key, self._step = next_key(seed, self._key), 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        place = [self._key], [self._step]
        self._step += 1
        if uniforms(*place, Stream.ACTION_NOISE)[0, 0] < self.probability:
            actions = actions_of(self.action_space)
            space = actions.space
            noise = uniforms(*place, Stream.ACTION_NOISE, 1 + actions.draws)[:, 1:]
            if isinstance(actions, MultiDiscreteActions):
                flat = Prediction(logits=np.zeros((1, actions.width)))
                action = actions.draw(actions.parameters(flat, 1.0, greedy=False), noise)[0]
            else:
                spread = noise.reshape(space.shape) * (space.high - space.low)
                action = (space.low + spread).astype(space.dtype)
        return self.env.step(action)
