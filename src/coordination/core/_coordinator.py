"""`Coordinator`: deciding in a loop of your own."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from coordination._observations import copied
from coordination.core._episodes import Episodes
from coordination.core._masks import stack_masks
from coordination.core._slots import SlotCoordinator
from coordination.core._step import Decisions
from coordination.core._types import Ending
from coordination.experts import Decision, checked_answer
from coordination.policies import Spaces
from coordination.rules import HelpRule, check_rule


class HelpAttributes:
    """What `Coordinator` and every wrapper show of their `SlotCoordinator`."""

    _slots: SlotCoordinator
    _novice: Any
    _rule: HelpRule

    def _configure(self, novice: Any, rule: HelpRule) -> None:
        raise NotImplementedError

    @property
    def help_rate(self) -> float:
        """Requests over steps since it was made; 0 before the first step."""
        return self._slots.total_requests / max(self._slots.total_steps, 1)

    @property
    def total_steps(self) -> int:
        return self._slots.total_steps

    @property
    def total_requests(self) -> int:
        return self._slots.total_requests

    @property
    def total_answers(self) -> int:
        """The steps that the expert took, asked or not."""
        return self._slots.total_answers

    @property
    def total_switches(self) -> int:
        return self._slots.total_switches

    @property
    def episodes(self) -> Episodes:
        """Every step so far. It needs `record=True`."""
        return self._slots.recorded()

    @property
    def cost(self) -> float:
        return self._slots.cost

    @cost.setter
    def cost(self, cost: float) -> None:
        self._slots.set_costs(cost, self.switch_cost)

    @property
    def switch_cost(self) -> float:
        return self._slots.switch_cost

    @switch_cost.setter
    def switch_cost(self, switch_cost: float) -> None:
        self._slots.set_costs(self.cost, switch_cost)

    @property
    def novice(self) -> Any:
        return self._novice

    @novice.setter
    def novice(self, novice: Any) -> None:
        self._configure(novice, self._rule)

    @property
    def rule(self) -> HelpRule:
        """The rule, with what it has learned so far if it learns."""
        return self._slots.rule if self._slots.is_configured else self._rule

    @rule.setter
    def rule(self, rule: HelpRule) -> None:
        self._configure(self._novice, check_rule(rule))

    @property
    def threshold(self) -> float:
        """The threshold in force, which an online rule moves."""
        return self._slots.threshold if self._slots.is_configured else self._rule.threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        self.rule = self.rule.replace(threshold=threshold)


def _as_from_env(observation: Any, space: gym.Space, name: str = "The observation") -> Any:
    """A checked copy. Lists, as JSON gives them, become the space's arrays and tuples."""
    wrong = f"{name} does not fit its space {space}. Give one observation, as an env would"
    if isinstance(space, gym.spaces.Dict):
        if not isinstance(observation, Mapping) or not observation.keys() >= space.keys():
            raise ValueError(f"{wrong}: a dict with the keys {list(space)}.")
        known = {key: _as_from_env(observation[key], space[key], f"Entry {key!r}") for key in space}
        return {**observation, **known}
    if isinstance(space, gym.spaces.Tuple):
        if not hasattr(observation, "__len__") or len(observation) != len(space):
            raise ValueError(f"{wrong}: a tuple of {len(space)} parts.")
        parts = enumerate(zip(observation, space, strict=True))
        return tuple(_as_from_env(part, own, f"Part {i}") for i, (part, own) in parts)
    if isinstance(space, gym.spaces.Discrete) and not space.contains(observation):
        raise ValueError(f"{wrong}, not {observation!r}.")
    if not isinstance(space, gym.spaces.Box | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
        return copied(observation)
    values = np.asarray(observation).copy()
    if values.shape != space.shape:
        raise ValueError(f"{wrong}: it has shape {values.shape}.")
    if np.issubdtype(space.dtype, np.floating):
        return values if isinstance(observation, np.ndarray) else values.astype(space.dtype)
    whole = values.astype(space.dtype)
    if not np.array_equal(whole, values):
        raise ValueError(f"{wrong}: its values are not all of type {space.dtype}.")
    return whole


class Coordinator(HelpAttributes):
    """Decides when to ask, in a loop of your own: it needs neither an env nor the expert.

    For one seed it decides exactly as the wrappers and `evaluate` do.

    Args:
        novice: As for `HelpRequestWrapper`.
        cost: Of each request, unless its `Answer` names a price.
        switch_cost: Of each change of hands within an episode.
        record: Keep every step, for `episodes`.
    """

    def __init__(
        self,
        novice: Any,
        rule: HelpRule,
        observation_space: gym.Space,
        action_space: gym.Space,
        *,
        cost: float = 0.0,
        switch_cost: float = 0.0,
        record: bool = False,
    ) -> None:
        if not isinstance(observation_space, gym.Space):
            raise TypeError(
                f"The observation space must be a Gymnasium space, not {observation_space!r}."
            )
        spaces = Spaces(observation_space, action_space)
        self._slots = SlotCoordinator(spaces, 1, cost, switch_cost, record)
        self._decisions: Decisions | None = None
        self._configure(novice, rule)

    def _configure(self, novice: Any, rule: HelpRule) -> None:
        self._slots.configure(novice, rule)
        self._novice, self._rule, self._decisions = novice, rule, None

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. Without a seed, its random numbers follow from the last episode's."""
        self._slots.reset(0, seed)
        self._decisions = None

    def decide(
        self, observation: Any, *, proposal: Any = None, action_mask: Any = None
    ) -> Decision:
        """Whether to ask now. It changes nothing, and may be called again.

        Args:
            proposal: The action that will be executed without help; by default the novice's.
            action_mask: True for each legal action.
        """
        self._decisions = None
        observation = _as_from_env(observation, self._slots.env.observation_space)
        if action_mask is None and self._slots.step.novice.needs_masks:
            raise ValueError("This novice needs action masks. Give decide() an action_mask.")
        masks = None if action_mask is None else stack_masks([action_mask])
        predicted = self._slots.predict([observation], masks)
        self._decisions = self._slots.decide(predicted, None if proposal is None else [proposal])
        return self._decisions.decision(0)

    def commit(
        self,
        answer: Any = None,
        *,
        reward: float | None = None,
        terminated: bool = False,
        truncated: bool = False,
        observation: Any = None,
    ) -> dict[str, Any]:
        """Move the episode on from the last decision. Gives the `info` that a wrapper would.

        Args:
            answer: The expert's action or `Answer`. None means that the proposal was executed,
                also after a request. An answer without a request is a take-over.
            reward: The step's, before help costs. Recording and rules that learn use it.
            terminated: Whether the step ended the task. Otherwise `reset` ends the episode.
            truncated: Whether the step was the last that the episode was allowed.
            observation: The one that the episode ended on, for recording.
        """
        if self._decisions is None:
            self._slots.check_active()
            raise RuntimeError(
                "There is no decision to commit. Call decide() before each commit()."
            )
        step = self._slots.step
        answers = {} if answer is None else {0: checked_answer(answer, step.actions)}
        transition = step.resolve(self._decisions, answers)
        if observation is not None:
            observation = _as_from_env(observation, self._slots.env.observation_space)
        ending = Ending(bool(terminated), bool(truncated), observation)
        rewards = [math.nan if reward is None else float(reward)]
        self._decisions = None
        return self._slots.commit(
            transition, rewards, {0: ending} if terminated or truncated else {}
        )[1][0]
