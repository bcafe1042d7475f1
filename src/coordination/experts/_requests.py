"""One step's questions as calls to the expert, and its replies as checked answers."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from coordination._checks import check_count, name_seed
from coordination.experts._dispatch import Dispatcher, is_async_function
from coordination.experts._types import Answer
from coordination.policies import Actions, FunctionExpert, is_stateful

_NO_REPLY = object()


class Question(NamedTuple):
    """A stateful expert is the episode's own copy. The seed is named in errors."""

    expert: Any
    observation: Any
    env: Any
    seed: int | None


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


class Requests:
    """Calls an expert that has `act` or `act_batch`, blocking or `async`."""

    def __init__(self, expert: Any, actions: Actions) -> None:
        self._expert, self._actions = expert, actions
        self._takes_batches = hasattr(expert, "act_batch") and not is_stateful(expert)
        if self._takes_batches and (hasattr(expert, "reset") or hasattr(expert, "observe")):
            raise TypeError(
                "An expert with reset() or observe() follows one episode, so it cannot take a "
                "batch. Give it act(observation, env)."
            )
        self._batch_size = getattr(expert, "max_batch_size", None)
        if self._batch_size is not None:
            check_count("The expert's max_batch_size", self._batch_size)
        method = expert.act_batch if self._takes_batches else expert.act
        self._is_async = is_async_function(
            expert.function if isinstance(expert, FunctionExpert) else method
        )

    def answers(self, questions: Sequence[Question], dispatcher: Dispatcher) -> list[Answer | None]:
        """None where no reply came, which differs from the reply "you decide"."""
        if not questions:
            return []
        size = (self._batch_size or len(questions)) if self._takes_batches else 1
        groups = [questions[start : start + size] for start in range(0, len(questions), size)]
        replies = dispatcher.run(
            [partial(self._call, group) for group in groups],
            self._is_async,
            missing=_NO_REPLY,
            explain=lambda index, error: _name_seeds(error, groups[index]),
        )
        answers: list[Answer | None] = []
        for group, reply in zip(groups, replies, strict=True):
            try:
                answers += self._checked(reply, len(group), dispatcher)
            except Exception as error:
                _name_seeds(error, group)
                raise
        return answers

    def _call(self, group: Sequence[Question]) -> Any:
        if self._takes_batches:
            observations = [question.observation for question in group]
            return self._expert.act_batch(observations, [question.env for question in group])
        return group[0].expert.act(group[0].observation, group[0].env)

    def _checked(self, reply: Any, count: int, dispatcher: Dispatcher) -> list[Answer | None]:
        if reply is _NO_REPLY:
            return [None] * count
        try:
            replies = one_for_each(reply, count) if self._takes_batches else [reply]
        except ValueError as error:
            dispatcher.fail(error)
            return [None] * count
        answers: list[Answer | None] = []
        for each in replies:
            try:
                answers.append(checked_answer(each, self._actions))
            except ValueError as error:
                dispatcher.fail(error)
                # A useless answer is billed all the same.
                answers.append(Answer(None, each.cost) if isinstance(each, Answer) else None)
        return answers


def _name_seeds(error: Exception, group: Sequence[Question]) -> None:
    if seeds := [question.seed for question in group if question.seed is not None]:
        name_seed(error, seeds)
