"""`VectorHelpRequestWrapper`, for a Gymnasium `VectorEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from coordination.core import stack_masks
from coordination.experts import ExpertOptions
from coordination.rules import HelpRule
from coordination.wrappers._base import HelpWrapper
from coordination.wrappers._monitors import Monitors
from coordination.wrappers._vector_envs import (
    autoreset_mode,
    join_actions,
    reset_vector,
    split_actions,
    sub_envs,
    vector_ending,
)


class VectorHelpRequestWrapper(HelpWrapper, VectorWrapper):
    """`HelpRequestWrapper` for a `VectorEnv` in any autoreset mode: one forward pass a step.

    Args:
        max_concurrent_requests: How many of a step's requests may be under way at once.
    """

    def __init__(
        self,
        env: VectorEnv,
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
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"Expected a Gymnasium VectorEnv, not a {type(env).__name__}. Use "
                "HelpRequestWrapper for one env, or VecHelpRequestWrapper for an SB3 VecEnv."
            )
        VectorWrapper.__init__(self, env)
        self._mode = autoreset_mode(env)
        self._set_up(
            sub_envs(env, env.single_observation_space, env.single_action_space),
            novice,
            expert,
            rule,
            cost=cost,
            switch_cost=switch_cost,
            record=record,
            expert_options=ExpertOptions(expert_timeout, max_concurrent_requests, on_expert_error),
        )
        self._monitors = Monitors(env, self._envs)
        self._last_actions: list[Any] = []

    def _action_masks(self) -> np.ndarray:
        base: Any = self.env.unwrapped
        return stack_masks(base.call("action_masks"))

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        slots = np.arange(self.num_envs)
        if options is not None and "reset_mask" in options:
            slots = slots[options["reset_mask"]]
        has_ended = bool(self._sessions) and not set(slots.tolist()) <= set(self._slots.active)
        observations, info = reset_vector(self.env, has_ended, seed, options)
        rows = list(iterate(self.observation_space, observations))
        if not isinstance(seed, Sequence | np.ndarray):
            seed = [None if seed is None else seed + slot for slot in range(self.num_envs)]
        for slot in slots.tolist():
            self._begin(slot, rows[slot], seed[slot])
            self._monitors.forget(slot)
        return observations, info

    def _only_resets(self) -> bool:
        is_waiting = bool(self._sessions) and not self._slots.active
        return is_waiting and self._mode is AutoresetMode.NEXT_STEP

    def propose(self) -> Any:
        """The novice's actions. An env that is about to reset gets a filler, which it ignores."""
        if self._only_resets():
            return join_actions(self._last_actions, self.single_action_space)
        proposals = self._propose()
        by_slot = dict(zip(self._slots.active, proposals, strict=True))
        actions = [by_slot.get(slot, proposals[0]) for slot in range(self.num_envs)]
        return join_actions(actions, self.single_action_space)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        active = self._slots.active
        executed = split_actions(actions, self.num_envs, self.action_space)
        if self._mode is AutoresetMode.DISABLED and 0 < len(active) < self.num_envs:
            raise RuntimeError(
                "An episode has ended and autoreset is disabled. "
                "Call reset(options={'reset_mask': ended}) first."
            )
        if self._only_resets():
            result = self.env.step(actions)
            rows = list(iterate(self.observation_space, result[0]))
            restarted = list(range(self.num_envs))
        else:
            result, rows = self._step_active(executed)
            restarted = [slot for slot in range(self.num_envs) if slot not in active]
            if self._mode is AutoresetMode.SAME_STEP:
                restarted = np.flatnonzero(result[2] | result[3]).tolist()
        for slot in restarted:
            self._begin(slot, rows[slot], None)
        return result

    def _step_active(self, executed: list[Any]) -> tuple[tuple[Any, Any, Any, Any, Any], list[Any]]:
        """What `step` returns, and the observations one by one."""
        active = self._slots.active
        transition, actions = self._before_step([executed[slot] for slot in active])
        for slot, action in zip(active, actions, strict=True):
            executed[slot] = action
        self._last_actions = executed
        with self._monitors.charged(self._slots, transition):
            batch = join_actions(executed, self.single_action_space)
            observations, rewards, terminated, truncated, info = self.env.step(batch)
        rows = list(iterate(self.observation_space, observations))
        endings = {
            slot: vector_ending(slot, terminated, truncated, info, rows[slot])
            for slot in np.flatnonzero(terminated | truncated).tolist()
        }
        rewards = np.array(rewards, dtype=np.float64)
        charges, infos = self._after_step(transition, rows, rewards, endings)
        rewards[active] -= charges
        for slot, charge, ours in zip(active, charges, infos, strict=True):
            self._report(info, slot, charge, ours, slot in endings)
        return (observations, rewards, terminated, truncated, info), rows

    def _report(self, info: dict, slot: int, charge: float, ours: dict, ended: bool) -> None:
        """Put a slot's info where Gymnasium would have put a single wrapper's."""
        is_final = ended and self._mode is AutoresetMode.SAME_STEP
        self.env.unwrapped._add_info(info, {"final_info": ours} if is_final else ours, slot)
        holder = info["final_info"] if is_final else info
        record: Any = holder.get("episode")
        has_record = isinstance(record, dict) and "r" in record and holder["_episode"][slot]
        if owed := self._monitors.unreported(slot, charge, has_record):
            record["r"] = record["r"].astype(np.float64)
            record["r"][slot] -= owed
