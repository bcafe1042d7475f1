"""Talking to the expert, for every wrapper and the runner."""

import copy
import pickle
import warnings
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from coordination._observations import Observations, copied, observation_key
from coordination._streams import Stream, derived_key
from coordination.experts._dispatch import Dispatcher, resolved
from coordination.experts._requests import Question, Requests, checked_answer
from coordination.experts._types import Answer, Step
from coordination.policies import (
    Actor,
    FunctionExpert,
    Spaces,
    actions_of,
    as_expert,
    check_fit,
    is_stateful,
    trait,
)

_MOST_REMEMBERED_ANSWERS = 500_000


class ExpertOptions(NamedTuple):
    """The arguments `expert_timeout`, `max_concurrent_requests` and `on_expert_error`."""

    timeout: float | None = None
    max_concurrent_requests: int | None = None
    on_error: str = "raise"


@dataclass
class Spending:
    """What has been spent over any number of plays.

    Attributes:
        max_expert_calls: Requests that would take a call beyond this go unanswered.
        refused: The calls that this limit has prevented.
    """

    expert_calls: int = 0
    env_steps: int = 0
    max_expert_calls: int | None = None
    refused: int = 0

    def allow(self, calls: int) -> int:
        """Count as many of these calls as the limit leaves room for."""
        allowed = calls
        if self.max_expert_calls is not None:
            allowed = min(calls, self.max_expert_calls - self.expert_calls)
        self.expert_calls += allowed
        self.refused += calls - allowed
        return allowed


@dataclass(eq=False)
class Session:
    """The expert's side of one episode."""

    expert: Any
    env: Any
    #: Named in errors.
    seed: int | None
    #: A digest of the episode's key and of its actions so far.
    path: int
    #: A recurrent expert's memory, and what that becomes once the step is executed.
    state: Any = None
    next_state: Any = field(default=None, repr=False)


# The session that each stateful expert last heard a reset of.
_FOLLOWED: WeakValueDictionary[int, Session] = WeakValueDictionary()


class ExpertClient:
    """Puts each step's questions to the expert.

    Args:
        env: One env of the kind to be played, or `Spaces`.
        remember: Cache what a memoryless policy makes of an observation.
        reuse_answers: Put no question twice to any other expert that is not stateful.
    """

    def __init__(
        self,
        expert: Any,
        env: Any,
        options: ExpertOptions,
        *,
        spending: Spending | None = None,
        remember: bool = False,
        reuse_answers: bool = False,
    ) -> None:
        self.expert = as_expert(expert, env)
        check_fit(self.expert, env)
        self.spending = spending or Spending()
        self.is_stateful = is_stateful(self.expert)
        self.needs_masks = trait(self.expert, "needs_action_masks")
        #: Whether it has drawn from an env's generator, so that asking changes the episode.
        self.disturbs_env = False
        self._samples_space = False
        self._actions = actions_of(env.action_space)
        #: Whether it is shown every step, as a person is, and may take over.
        self.supervises = self.is_stateful and hasattr(self.expert, "supervise")
        self._actor, self._requests = None, None
        if hasattr(self.expert, "act") or hasattr(self.expert, "act_batch"):
            self._requests = Requests(self.expert, self._actions)
        else:
            # A call that has timed out would go on writing to the cache.
            remember = remember and options.timeout is None
            self._actor = Actor(self.expert, self._actions, remember=remember)
        reuses = reuse_answers and self._actor is None and not self.is_stateful
        self._answers: dict[Hashable, Answer] | None = {} if reuses else None
        self.options = options

    @property
    def options(self) -> ExpertOptions:
        return self._options

    @options.setter
    def options(self, options: ExpertOptions) -> None:
        dispatcher = Dispatcher(*options)
        may_skip = options.timeout is not None or options.on_error != "raise"
        if may_skip and self._actor is not None and self._actor.has_memory:
            raise ValueError(
                "A recurrent expert must see every step, so it cannot be skipped when it is late "
                "or fails. Leave out expert_timeout and on_expert_error."
            )
        self._options, self._dispatcher = options, dispatcher

    def can_be_copied(self) -> bool:
        """Whether episodes can run side by side, for which a stateful expert is copied."""
        try:
            self._own_expert(alone=False)
        except TypeError:
            return False
        return True

    def _own_expert(self, alone: bool) -> Any:
        if alone or not self.is_stateful:
            return self.expert
        try:
            return copy.deepcopy(self.expert)
        except Exception as error:
            raise TypeError(
                f"The stateful expert cannot be copied for episodes that run side by side "
                f"({error}). Give it a __deepcopy__ method, or use one env."
            ) from error

    def start(self, env: Any, key: int, seed: int | None, *, alone: bool) -> Session:
        """Begin an episode. Unless it runs `alone`, a stateful expert is copied for it."""
        session = Session(self._own_expert(alone), env, seed, path=key)
        if self.is_stateful:
            _FOLLOWED[id(session.expert)] = session
            if hasattr(session.expert, "reset"):
                resolved(session.expert.reset(env, derived_key(key, Stream.EXPERT) >> 32))
        return session

    def ask(
        self,
        step: Step,
        sessions: Sequence[Session],
        rows: list[int] | None = None,
    ) -> dict[int, Answer]:
        """The answers by row, for `rows` or else for the rows that ask. Call it at every step."""
        if self.is_stateful and _FOLLOWED.get(id(sessions[0].expert)) is not sessions[0]:
            raise RuntimeError(
                "Another wrapper has reset this stateful expert in mid-episode. Give each wrapper "
                "its own expert, or wrap the whole vector env."
            )
        if self.supervises and rows is None:
            return self._query_supervisor(step, sessions)
        rows = step.asking if rows is None else rows
        if self._actor is not None:
            return self._query_policy(self._actor, step, sessions, rows)
        if not rows:
            return {}
        observations = step.observations.rows
        if self._answers is None:
            rows = rows[: self.spending.allow(len(rows))]
            replies = self._ask([(sessions[row], observations[row]) for row in rows])
            return {row: each for row, each in zip(rows, replies, strict=True) if each is not None}

        keys = {row: self._question_key(sessions[row], observations[row]) for row in rows}
        known = {key: self._answers[key] for key in keys.values() if key in self._answers}
        new = {key: row for row, key in keys.items() if key not in known}
        rows = list(new.values())[: self.spending.allow(len(new))]
        replies = self._ask([(sessions[row], observations[row]) for row in rows])
        for key, answer in zip(new, replies, strict=False):
            if answer is not None:
                known[key] = answer
                # Asking may just have shown that answers cannot be reused.
                if self._answers is not None and len(self._answers) < _MOST_REMEMBERED_ANSWERS:
                    self._answers[key] = answer
        return {row: known[key] for row, key in keys.items() if key in known}

    def _question_key(self, session: Session, observation: Any) -> Hashable:
        """Equal where the expert is known to face the same state."""
        if hasattr(self.expert, "state_key"):
            return self.expert.state_key(observation, session.env)
        if isinstance(self.expert, FunctionExpert):
            return observation_key(observation)
        return session.path, observation_key(observation)

    def _ask(self, asked: Sequence[tuple[Session, Any]]) -> list[Answer | None]:
        """For each session and its observation, the answer, or None if none came."""
        assert self._requests is not None
        questions = [Question(s.expert, copied(seen), s.env, s.seed) for s, seen in asked]
        envs = [] if isinstance(self.expert, FunctionExpert) else [s.env for s, _ in asked]
        worlds = [env.unwrapped for env in envs if not isinstance(env, Spaces)]
        before = [_generator_state(world) for world in worlds]
        samplers_before = [_generator_state(env.action_space) for env in envs[:1]]
        answers = self._requests.answers(questions, self._dispatcher)
        pairs = zip(before, worlds, strict=True)
        if any(state is not None and state != _generator_state(world) for state, world in pairs):
            self._note_disturbance()
        if samplers_before != [_generator_state(env.action_space) for env in envs[:1]]:
            self._note_sampling()
        return answers

    def _query_supervisor(self, step: Step, sessions: Sequence[Session]) -> dict[int, Answer]:
        """It keeps the time itself, so that a person's pause can stop the clock."""
        answers = {}
        for row, session in enumerate(sessions):
            decision = step.decision(row)
            if decision.ask and not self.spending.allow(1):
                decision = replace(decision, ask=False, reason="")
            observation = copied(step.observations.rows[row])
            timeout = self.options.timeout
            reply = session.expert.supervise(observation, session.env, decision, timeout)
            if reply is not None:
                answers[row] = checked_answer(reply, self._actions)
        return answers

    def _note_disturbance(self) -> None:
        if not self.disturbs_env:
            self.disturbs_env, self._answers = True, None
            warnings.warn(
                "The expert drew from env.np_random, so each request changes what the env does "
                "later, and rules cannot share episodes. Give the expert a generator of its own, "
                "seeded in its reset(env, seed).",
                RuntimeWarning,
                stacklevel=1,
            )

    def _note_sampling(self) -> None:
        # One with a reset() may have seeded the space there.
        if not self._samples_space and not hasattr(self.expert, "reset"):
            self._samples_space = True
            warnings.warn(
                "The expert sampled env.action_space, which reset(seed) does not seed, so its "
                "answers do not follow from the episode's seed. Give the expert a generator of its "
                "own, seeded in its reset(env, seed).",
                RuntimeWarning,
                stacklevel=1,
            )

    def _query_policy(
        self,
        actor: Actor,
        step: Step,
        sessions: Sequence[Session],
        rows: list[int],
    ) -> dict[int, Answer]:
        """A recurrent policy sees every observation, whoever acts."""
        observations, masks = step.observations, step.masks
        seen = list(range(len(sessions))) if actor.has_memory else rows
        seen = seen[: self.spending.allow(len(seen))]
        if not seen:
            return {}
        calls = actor.calls
        states = [sessions[row].state for row in seen]
        own_masks = masks[seen] if masks is not None and self.needs_masks else None
        batch = observations.take(seen)
        if self.options.timeout is not None:  # A late call would read what the env has reused.
            batch = Observations([copied(row) for row in batch.rows], batch.space)
        (output,) = self._dispatcher.run([partial(actor.run, batch, states, own_masks)])
        if output is None:
            return {}
        self.spending.expert_calls -= len(seen) - (actor.calls - calls)  # Those that it remembered.
        for row, state in zip(seen, output.prediction.states or (), strict=False):
            sessions[row].next_state = state
        keys, steps = ([column[row] for row in seen] for column in (step.keys, step.steps))
        drawn = actor.draw(output.parameters, keys, steps, Stream.EXPERT)
        answers = dict(zip(seen, _as_answers(drawn), strict=True))
        return (
            {row: answers[row] for row in rows if row in answers} if actor.has_memory else answers
        )

    def announce(
        self, sessions: Sequence[Session], observations: Observations, actions: Sequence[Any]
    ) -> None:
        """Tell a stateful expert what is about to be executed."""
        if self.is_stateful and hasattr(self.expert, "observe"):
            for session, seen, action in zip(sessions, observations.rows, actions, strict=True):
                resolved(session.expert.observe(copied(seen), copied(action)))

    def commit(
        self,
        sessions: Sequence[Session],
        actions: Sequence[Any],
        rewards: Sequence[float] | None,
        charges: Sequence[float] | None,
        ended: Container[int],
    ) -> None:
        """Move the sessions on. Only an expert that `supervises` hears the last three."""
        if self._actor is not None and self._actor.has_memory:
            for session in sessions:
                session.state = session.next_state
        elif self._answers is not None and not isinstance(self.expert, FunctionExpert):
            for session, action in zip(sessions, actions, strict=True):
                # As text, because hash(-1) == hash(-2).
                session.path = hash((session.path, repr(observation_key(action))))
        elif self.supervises and rewards is not None and charges is not None:
            for row, session in enumerate(sessions):
                session.expert.outcome(float(rewards[row]), float(charges[row]), row in ended)


def _as_answers(actions: list[Any]) -> list[Answer]:
    """A large batch of discrete actions shares its few distinct answers."""
    if not isinstance(actions[0], int):
        return list(map(Answer, actions))
    distinct = {action: Answer(action) for action in set(actions)}
    return [distinct[action] for action in actions]


def _generator_state(env_or_space: Any) -> bytes | None:
    """As bytes, because some states hold arrays, which `==` does not compare whole."""
    generator = getattr(env_or_space, "_np_random", None)
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return None
