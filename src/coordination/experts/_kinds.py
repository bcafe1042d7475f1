"""Each kind of expert behind one method, `ask(step, sessions, rows, answers)`.

It writes into `answers` by row as they arrive, so those that were paid for outlive an error.
"""

import pickle
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coordination._async import is_async_function
from coordination._checks import check_count, name_seed
from coordination._observations import Observations, copied
from coordination._streams import Stream
from coordination.experts._dispatch import Dispatcher
from coordination.experts._types import Answer, Session, Spending, Step
from coordination.policies import Actions, Actor, FunctionExpert, Output, Spaces, is_stateful

Answers = dict[int, Answer]
_OWN_GENERATOR = "Give the expert a generator of its own, seeded in its reset(env, seed)."


def checked_answer(reply: Any, actions: Actions) -> Answer:
    """Whatever an expert returned, as an `Answer` whose action the env can take."""
    action, cost = (reply.action, reply.cost) if isinstance(reply, Answer) else (reply, None)
    return Answer(None if action is None else actions.checked(action, "expert"), cost)


def one_for_each(replies: Any, count: int) -> list[Any]:
    """What `act_batch` returned, as a list. None leaves the whole batch to the novice."""
    if replies is None:
        return [None] * count
    if not hasattr(replies, "__len__") or isinstance(replies, str | dict) or len(replies) != count:
        raise ValueError(
            f"act_batch() returned {replies!r} for {count} observations. Return a list with "
            "one answer for each, in their order."
        )
    return list(replies)


class Callee:
    """A function, or an object with `act` or `act_batch`; blocking or `async`."""

    def __init__(
        self, expert: Any, actions: Actions, dispatcher: Dispatcher, spending: Spending
    ) -> None:
        self._expert, self._actions = expert, actions
        self._dispatcher, self._spending = dispatcher, spending
        self._takes_batches = hasattr(expert, "act_batch") and not is_stateful(expert)
        if self._takes_batches and (hasattr(expert, "reset") or hasattr(expert, "observe")):
            raise TypeError(
                "An expert with reset() or observe() follows one episode, so it cannot take a "
                "batch. Give it act(observation, env)."
            )
        self._batch_size = getattr(expert, "max_batch_size", None)
        if self._batch_size is not None:
            check_count("The expert's max_batch_size", self._batch_size)
        self.sees_env = not isinstance(expert, FunctionExpert)
        method = expert.act_batch if self._takes_batches else expert.act
        self._is_async = is_async_function(method if self.sees_env else expert.function)
        #: Whether an equal question is sure to get an equal answer, as far as can be seen.
        self.is_memoryless = not is_stateful(expert)
        if not self.sees_env and hasattr(expert.function, "reset"):
            self.is_memoryless = False
            warnings.warn(
                "The expert has a reset() but no act(), so it is called as a plain function: all "
                "episodes share it, and it is never reset. If it has a memory, give it "
                "act(observation, env) and reset(env, seed). If not, pass lambda obs: expert(obs).",
                RuntimeWarning,
                stacklevel=1,
            )
        self.disturbs_env = False
        # One with a reset() may have seeded the action space there.
        self._may_sample = hasattr(expert, "reset")

    def ask(
        self, step: Step, sessions: Sequence[Session], rows: list[int], answers: Answers
    ) -> None:
        if not (rows := rows[: self._spending.allow(len(rows))]):
            return
        seen = step.observations.rows
        questions = [(row, sessions[row], copied(seen[row])) for row in rows]
        size = (self._batch_size or len(rows)) if self._takes_batches else 1
        groups = [questions[start : start + size] for start in range(0, len(rows), size)]

        def take(group: list[Any], reply: Any) -> None:
            replies = one_for_each(reply, len(group)) if self._takes_batches else [reply]
            self._keep([question[0] for question in group], replies, answers)

        envs = [sessions[row].env for row in rows] if self.sees_env else []
        before = envs and _generator_states(envs)
        self._dispatcher.run(groups, self._call, take, is_async=self._is_async, explain=_name_seeds)
        if before:
            self._warn_of_draws(before, _generator_states(envs))

    def _call(self, group: list[Any]) -> Any:
        if self._takes_batches:
            _, sessions, observations = zip(*group, strict=True)
            return self._expert.act_batch(list(observations), [each.env for each in sessions])
        _, session, observation = group[0]
        return session.expert.act(observation, session.env)

    def _keep(self, rows: list[int], replies: list[Any], answers: Answers) -> None:
        """Every usable reply is kept before the first useless one raises."""
        errors = []
        for row, reply in zip(rows, replies, strict=True):
            try:
                answers[row] = checked_answer(reply, self._actions)
            except Exception as error:
                errors.append(error)
                has_price = isinstance(reply, Answer) and reply.cost is not None
                if has_price and self._dispatcher.options.on_error == "ignore":
                    answers[row] = Answer(None, reply.cost)  # It is billed all the same.
        if errors:
            raise errors[0]

    def supervise(
        self, step: Step, sessions: Sequence[Session], rows: list[int], answers: Answers
    ) -> None:
        """As `ask`, for one who is shown every step, and may take over where nobody asked."""

        def show(row: int) -> Any:
            decision, session = step.decision(row), sessions[row]
            if decision.ask and not self._spending.allow(1):
                decision = replace(decision, ask=False, reason="")
            observation = copied(step.observations.rows[row])
            return session.expert.supervise(observation, session.env, decision, timeout)

        def take(row: int, reply: Any) -> None:
            if reply is not None:
                self._keep([row], [reply], answers)

        # It keeps the time itself, so that a person's pause can stop the clock.
        timeout = self._dispatcher.options.timeout
        self._dispatcher.run(rows, show, take, in_turn=True)

    def _warn_of_draws(self, before: list[Any], after: list[Any]) -> None:
        pairs = zip(before[1:], after[1:], strict=True)
        if not self.disturbs_env and any(old is not None and old != new for old, new in pairs):
            self.disturbs_env = True
            warnings.warn(
                "The expert drew from env.np_random, so each request changes what the env does "
                f"later, and rules cannot share episodes. {_OWN_GENERATOR}",
                RuntimeWarning,
                stacklevel=1,
            )
        if not self._may_sample and before[0] != after[0]:
            self._may_sample = True
            warnings.warn(
                "The expert sampled env.action_space, which reset(seed) does not seed, so its "
                f"answers do not follow from the episode's seed. {_OWN_GENERATOR}",
                RuntimeWarning,
                stacklevel=1,
            )


def _name_seeds(group: list[Any], error: Exception) -> None:
    if seeds := [session.seed for _, session, _ in group if session.seed is not None]:
        name_seed(error, seeds)


def _generator_states(envs: list[Any]) -> list[Any]:
    """That of the first env's action space, and then those of the envs."""
    owners = [envs[0].action_space, *(env.unwrapped for env in envs if not isinstance(env, Spaces))]
    return [_state_of(getattr(owner, "_np_random", None)) for owner in owners]


def _state_of(generator: Any) -> Any:
    """As bytes where the state may hold arrays, which `==` does not compare whole."""
    if isinstance(generator, np.random.Generator):
        state = generator.bit_generator.state
        return state if state["bit_generator"] == "PCG64" else pickle.dumps(state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return None


class Model:
    """A policy, which takes a step's questions in one batch and draws from the episodes' seeds."""

    disturbs_env = False

    def __init__(self, actor: Actor, dispatcher: Dispatcher, spending: Spending) -> None:
        self._actor, self._dispatcher, self._spending = actor, dispatcher, spending

    def ask(
        self, step: Step, sessions: Sequence[Session], rows: list[int], answers: Answers
    ) -> None:
        actor = self._actor
        # A recurrent policy sees every observation, whoever acts.
        seen = list(range(len(sessions))) if actor.has_memory else rows
        if not (seen := seen[: self._spending.allow(len(seen))]):
            return
        calls, states = actor.calls, [sessions[row].state for row in seen]
        masks = step.masks[seen] if actor.needs_masks and step.masks is not None else None
        batch = step.observations.take(seen)
        if (
            self._dispatcher.options.timeout is not None
        ):  # The env may reuse what a late call reads.
            batch = Observations([copied(row) for row in batch.rows], batch.space)

        def take(_: Any, output: Output) -> None:
            self._spending.expert_calls -= len(seen) - (actor.calls - calls)  # It remembered these.
            for row, state in zip(seen, output.prediction.states or (), strict=False):
                sessions[row].next_state = state
            keys, steps = ([column[row] for row in seen] for column in (step.keys, step.steps))
            drawn = actor.draw(output.parameters, keys, steps, Stream.EXPERT)
            answers.update(zip(seen, _as_answers(drawn), strict=True))

        self._dispatcher.run([batch], lambda each: actor.run(each, states, masks), take)


def _as_answers(actions: list[Any]) -> list[Answer]:
    """A large batch of discrete actions shares its few distinct answers."""
    if not all(type(action) is int for action in actions):
        return list(map(Answer, actions))
    distinct = {action: Answer(action) for action in set(actions)}
    return [distinct[action] for action in actions]
