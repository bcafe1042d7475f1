"""`HelpRequestWrapper`, for one Gymnasium env."""

from typing import Any, Self

import gymnasium as gym

from coordination._checks import check_count
from coordination.core import Ending
from coordination.experts import ExpertOptions
from coordination.rules import HelpRule
from coordination.wrappers._base import HelpWrapper
from coordination.wrappers._monitors import Monitors


class _ByReference(str):
    """An argument in the wrapper's spec: the object itself in a copy, and its type in JSON.

    A PPO that has just trained cannot be deep-copied, and a copy would stop following it.
    """

    value: Any

    @classmethod
    def of(cls, value: Any) -> Self:
        reference = cls(f"<{type(value).__name__}, which a spec cannot hold>")
        reference.value = value
        return reference

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _dereferenced(value: Any) -> Any:
    return value.value if isinstance(value, _ByReference) else value


def check_single_env(env: Any) -> None:
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"Expected one Gymnasium env, not a {type(env).__name__}. Use gym.make(id) for an id, "
            "VectorHelpRequestWrapper for a VectorEnv, or VecHelpRequestWrapper for an SB3 VecEnv."
        )


class HelpRequestWrapper(HelpWrapper, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Executes the novice's proposal, or the expert's action when the rule asks for help.

    Both spaces stay as they are. The reward is the env's, minus `cost` for each request and
    `switch_cost` each time control changes hands within an episode.

    Args:
        novice: An SB3 model, a torch module, a function from an observation to logits, or a
            `Policy`. It may be None until `wrapper.novice` is set.
        expert: The same, but a function returns an action, an `Answer` or None; or an `Expert`.
        record: Keep every step, for `episodes`.
        expert_timeout: After this many seconds without an answer, the proposal is executed.
        on_expert_error: "raise" leaves the env unmoved, and "ignore" counts it as no answer.
    """

    def __init__(
        self,
        env: gym.Env,
        novice: Any,
        expert: Any,
        rule: HelpRule,
        *,
        cost: float = 0.0,
        switch_cost: float = 0.0,
        record: bool = False,
        expert_timeout: float | None = None,
        on_expert_error: str = "raise",
    ) -> None:
        check_single_env(env)
        novice, expert, rule = map(_dereferenced, (novice, expert, rule))
        gym.Wrapper.__init__(self, env)
        self._set_up(
            [env],
            novice,
            expert,
            rule,
            cost=cost,
            switch_cost=switch_cost,
            record=record,
            expert_options=ExpertOptions(expert_timeout, None, on_expert_error),
        )
        self._monitors = Monitors(env, [env])
        gym.utils.RecordConstructorArgs.__init__(
            self,
            novice=_ByReference.of(novice),
            expert=_ByReference.of(expert),
            rule=_ByReference.of(rule),
            cost=cost,
            switch_cost=switch_cost,
            record=record,
            expert_timeout=expert_timeout,
            on_expert_error=on_expert_error,
        )

    @property
    def episode_help_rate(self) -> float:
        """Requests over steps in the current episode, or in the one that has just ended."""
        requests, steps = self._slots.progress[0]
        return requests / max(steps, 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        seed = None if seed is None else check_count("The seed", seed, least=0)
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(0, observation, seed)
        return observation, info

    def propose(self) -> Any:
        """The novice's action for the current observation. It is the same until the next step."""
        return self._propose()[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._step_with([action])

    def _step_with(
        self, proposals: list[Any] | None, threshold: float | None = None
    ) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        transition, (action,) = self._before_step(proposals, threshold)
        with self._monitors.charged(self._slots, transition):
            observation, reward, terminated, truncated, info = self.env.step(action)
        ending = Ending(terminated, truncated, observation, info.get("is_success"))
        endings = {0: ending} if terminated or truncated else {}
        (charge,), (ours,) = self._after_step(transition, [observation], [reward], endings)
        return observation, float(reward) - charge, terminated, truncated, info | ours
