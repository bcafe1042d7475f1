"""`VecHelpRequestWrapper`, for an SB3 `VecEnv`."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize

from coordination._observations import unstack
from coordination.core import Transition, stack_masks
from coordination.experts import ExpertOptions
from coordination.policies import SB3Policy, is_sb3, map_members
from coordination.rules import HelpRule
from coordination.wrappers._base import HelpWrapper
from coordination.wrappers._monitors import Monitors
from coordination.wrappers._vector_envs import sb3_ending, split_actions, sub_envs

_OWN_SETTINGS = ("threshold", "rule", "novice", "expert", "cost", "switch_cost", "expert_timeout")


class VecHelpRequestWrapper(HelpWrapper, VecEnvWrapper):
    """`VectorHelpRequestWrapper` for a `VecEnv`: one forward pass a step, in this process.

    Put it under VecNormalize and VecFrameStack, so that each agent can have its own.
    """

    def __init__(
        self,
        venv: VecEnv,
        novice: Any,
        expert: Any,
        rule: HelpRule,
        *,
        cost: float = 0.0,
        switch_cost: float = 0.0,
        record: bool = False,
        expert_timeout: float | None = None,
        max_concurrent_requests: int | None = None,
        on_expert_error: str = "raise",
    ) -> None:
        if not isinstance(venv, VecEnv):
            raise TypeError(
                f"Expected an SB3 VecEnv, not a {type(venv).__name__}. Use HelpRequestWrapper "
                "for one env, or VectorHelpRequestWrapper for a Gymnasium VectorEnv."
            )
        VecEnvWrapper.__init__(self, venv)
        self._transition: Transition | None = None
        self._set_up(
            sub_envs(venv, venv.observation_space, venv.action_space),
            novice,
            expert,
            rule,
            cost=cost,
            switch_cost=switch_cost,
            record=record,
            expert_options=ExpertOptions(expert_timeout, max_concurrent_requests, on_expert_error),
        )
        self._monitors = Monitors(venv, self._envs)

    def _adapt(self, agent: Any) -> Any:
        """Observations that a VecNormalize inside has normalised must not be normalised again."""
        if unwrap_vec_normalize(self.venv) is None:
            return agent
        return map_members(
            agent, lambda each: SB3Policy(each, normalize=False) if is_sb3(each) else each
        )

    def _action_masks(self) -> np.ndarray:
        return stack_masks(self.venv.env_method("action_masks"))

    def reset(self) -> Any:
        seeds = list(self.unwrapped._seeds)  # VecEnv.seed() leaves them here for the next reset.
        observations = self.venv.reset()
        for slot, observation in enumerate(unstack(observations)):
            self._begin(slot, observation, seeds[slot])
            self._monitors.forget(slot)
        return observations

    def propose(self) -> np.ndarray:
        """The novice's actions for the current observations."""
        return np.array(self._propose())

    def step_async(self, actions: np.ndarray) -> None:
        self._transition, executed = self._before_step(split_actions(actions, self.num_envs))
        self.venv.step_async(np.array(executed))

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        if self._transition is None:
            raise RuntimeError("No step is under way. Call step(), or step_async() first.")
        transition, self._transition = self._transition, None
        with self._monitors.charged(self._slots, transition):
            observations, rewards, ended, infos = self.venv.step_wait()
        rows = unstack(observations)
        endings = {slot: sb3_ending(infos[slot]) for slot in np.flatnonzero(ended).tolist()}
        charges, ours = self._after_step(transition, rows, rewards, endings)
        for slot in endings:
            self._begin(slot, rows[slot], None)
        infos = [inner | own for inner, own in zip(infos, ours, strict=True)]
        for slot, info in enumerate(infos):
            record = info.get("episode")
            has_record = isinstance(record, dict) and "r" in record
            if owed := self._monitors.unreported(slot, charges[slot], has_record):
                info["episode"] = info["episode"] | {"r": info["episode"]["r"] - owed}
        dtype = np.result_type(rewards.dtype, np.float32)
        return observations, (rewards - np.array(charges)).astype(dtype), ended, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name in (*_OWN_SETTINGS, "help_rate"):
            return [getattr(self, attr_name) for _ in self._get_indices(indices)]
        return self.venv.get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if attr_name not in _OWN_SETTINGS:
            self.venv.set_attr(attr_name, value, indices)
        elif set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError(f"All envs share one {attr_name}. Leave indices out.")
        else:
            setattr(self, attr_name, value)
