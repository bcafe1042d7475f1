"""What all wrappers share: a coordinator and an expert around the envs' own step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coordination._checks import check_expert_given
from coordination._observations import copied
from coordination.core import (
    Ending,
    HelpAttributes,
    Predicted,
    SlotCoordinator,
    Transition,
    action_masks_of,
    stack_masks,
)
from coordination.experts import ExpertClient, ExpertOptions, Session
from coordination.rules import HelpRule, check_rule


class HelpWrapper(HelpAttributes):
    """Each env has a slot. A subclass translates its kind of env's `reset` and `step`."""

    def _set_up(
        self,
        envs: Sequence[Any],
        novice: Any,
        expert: Any,
        rule: HelpRule,
        *,
        cost: float,
        switch_cost: float,
        record: bool,
        expert_options: ExpertOptions,
    ) -> None:
        """`envs` are the single envs, or `Spaces` for those that cannot be seen."""
        self._envs = envs
        self._slots = SlotCoordinator(envs[0], len(envs), cost, switch_cost, record)
        self._observations: list[Any] = [None] * len(envs)
        self._sessions: dict[int, Session] = {}
        self._predicted: Predicted | None = None
        self._masks: np.ndarray | None = None
        self._expert_options = expert_options
        self.expert = expert
        self._configure(novice, check_rule(rule))

    def _adapt(self, agent: Any) -> Any:
        """The novice or the expert as it must be for this env."""
        return agent

    def _action_masks(self) -> np.ndarray:
        """One row for each slot."""
        return stack_masks([action_masks_of(env) for env in self._envs])

    def _configure(self, novice: Any, rule: HelpRule) -> None:
        if novice is not None:
            self._slots.configure(self._adapt(novice), rule)
        self._novice, self._rule, self._predicted = novice, rule, None

    @property
    def expert(self) -> Any:
        return self._expert

    @expert.setter
    def expert(self, expert: Any) -> None:
        check_expert_given(expert)
        client = ExpertClient(self._adapt(expert), self._envs[0], self._expert_options)
        if client.is_stateful and self._slots.active:
            raise RuntimeError("A stateful expert must hear a whole episode. Set it between two.")
        for session in self._sessions.values():
            session.expert, session.state = client.expert, None
        self._expert, self._client, self._predicted = expert, client, None

    @property
    def expert_timeout(self) -> float | None:
        return self._expert_options.timeout

    @expert_timeout.setter
    def expert_timeout(self, seconds: float | None) -> None:
        self._client.options = self._expert_options = self._expert_options._replace(timeout=seconds)

    def _begin(self, slot: int, observation: Any, seed: int | None) -> None:
        if not self._sessions:
            # New adapters find the VecNormalize and frame stack that a live model has by now.
            self._configure(self._novice, self._rule)
            self.expert = self._expert
        key = self._slots.reset(slot, seed)
        alone = len(self._envs) == 1
        self._sessions[slot] = self._client.start(self._envs[slot], key, seed, alone=alone)
        # Outer wrappers may edit the observation that they are handed.
        self._observations[slot], self._predicted = copied(observation), None

    def _predict(self) -> Predicted:
        """The novice's view of the active slots, computed once a step."""
        if self._predicted is None:
            slots = self._slots
            slots.check_active()
            for_novice = slots.step.novice.needs_masks
            if for_novice or self._client.needs_masks:
                self._masks = self._action_masks()[slots.active]
            observations = [self._observations[slot] for slot in slots.active]
            self._predicted = slots.predict(observations, self._masks if for_novice else None)
        return self._predicted

    def _propose(self) -> list[Any]:
        predicted = self._predict()
        return self._slots.step.propose(predicted)

    def _before_step(
        self, proposals: Sequence[Any] | None, threshold: float | None = None
    ) -> tuple[Transition, list[Any]]:
        """Decide, and ask the expert. Gives actions for the active slots, which envs may edit."""
        decisions = self._slots.decide(self._predict(), proposals, threshold)
        sessions = [self._sessions[slot] for slot in self._slots.active]
        answers = self._client.ask(decisions._replace(masks=self._masks), sessions)
        transition = self._slots.step.resolve(decisions, answers)
        self._client.announce(sessions, decisions.observations, transition.actions)
        return transition, [copied(action) for action in transition.actions]

    def _after_step(
        self,
        transition: Transition,
        observations: Sequence[Any],
        rewards: Any,
        endings: Mapping[int, Ending],
    ) -> tuple[list[float], list[dict[str, Any]]]:
        """Takes what the envs gave, by slot. Gives each active slot's charge and info."""
        active = self._slots.active
        for slot in active:
            self._observations[slot] = copied(observations[slot])
        self._predicted = None
        rewards = [float(rewards[slot]) for slot in active]
        endings = {row: endings[slot] for row, slot in enumerate(active) if slot in endings}
        charges, infos = self._slots.commit(transition, rewards, endings)
        sessions = [self._sessions[slot] for slot in active]
        self._client.commit(sessions, transition.actions, rewards, charges, endings)
        return charges, infos
