"""The expert's part of a step: ask, announce the action, and commit once the env has moved."""

import copy
from collections.abc import Container, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from coordination._observations import Observations, copied, observation_key
from coordination._streams import Stream, derived_key
from coordination.experts._dispatch import Dispatcher, ExpertOptions
from coordination.experts._kinds import Answers, Callee, Model
from coordination.experts._types import Session, Spending, Step
from coordination.policies import Actor, actions_of, as_expert, check_fit, is_stateful, trait

_MOST_REMEMBERED_ANSWERS = 500_000

# The session that each stateful expert last heard a reset of.
_FOLLOWED: WeakValueDictionary[int, Session] = WeakValueDictionary()


class ExpertClient:
    """Puts each step's questions to any kind of expert.

    A question passes through these layers, and the first that can answer it does: the answers of
    a failed try at this step, the remembered answers, the cap on calls, and the expert under its
    time limit.

    Args:
        env: One env of the kind to be played, or `Spaces`.
        remember: Cache what a memoryless policy makes of an observation.
        reuse_answers: Put no question twice to any other expert that is not stateful. One that
            answers at random then has a single draw counted many times.

    Attributes:
        supervises: Whether the expert is shown every step, as a person is, and may take over.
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
        self.expert = expert = as_expert(expert, env)
        check_fit(expert, env)
        self.spending = spending or Spending()
        self.is_stateful = is_stateful(expert)
        self.needs_masks = trait(expert, "needs_action_masks")
        self.supervises = self.is_stateful and hasattr(expert, "supervise")
        self._dispatcher, actions = Dispatcher(options), actions_of(env.action_space)
        self._kind: Callee | Model
        self._reuses = self._follows_paths = self._is_recurrent = False
        if hasattr(expert, "act") or hasattr(expert, "act_batch"):
            self._kind = Callee(expert, actions, self._dispatcher, self.spending)
            self._reuses = reuse_answers and self._kind.is_memoryless
            has_key = hasattr(expert, "state_key")
            self._follows_paths = self._reuses and self._kind.sees_env and not has_key
        else:
            # A call that has timed out would go on writing to the cache.
            actor = Actor(expert, actions, remember=remember and options.timeout is None)
            self._kind = Model(actor, self._dispatcher, self.spending)
            self._is_recurrent = actor.has_memory
        self._remembered: dict[Hashable, Any] = {}
        #: The last step that was asked about and never committed: sessions, steps and answers.
        self._failed: tuple[list[Session], list[int], Answers] | None = None
        self.options = options

    @property
    def options(self) -> ExpertOptions:
        return self._dispatcher.options

    @options.setter
    def options(self, options: ExpertOptions) -> None:
        if self._is_recurrent and (options.timeout is not None or options.on_error != "raise"):
            raise ValueError(
                "A recurrent expert must see every step, so it cannot be skipped when it is late "
                "or fails. Leave out expert_timeout and on_expert_error."
            )
        self._dispatcher.options = options.checked()

    @property
    def disturbs_env(self) -> bool:
        """Whether it has drawn from an env's generator, so that asking changes the episode."""
        return self._kind.disturbs_env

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
                own_seed = derived_key(key, Stream.EXPERT) >> 32
                self._dispatcher.tell(session.expert.reset, env, own_seed)
        return session

    def ask(
        self, step: Step, sessions: Sequence[Session], rows: list[int] | None = None
    ) -> Answers:
        """The answers by row, for `rows` or else for the rows that ask. Call it at every step.

        A row is missing if no reply came. `Answer(None)` is the reply "you decide".
        """
        if self.is_stateful and _FOLLOWED.get(id(sessions[0].expert)) is not sessions[0]:
            raise RuntimeError(
                "Another wrapper has reset this stateful expert in mid-episode. Give each wrapper "
                "its own expert, or wrap the whole vector env."
            )
        shows_all = self.supervises and rows is None
        if rows is None:
            rows = list(range(len(sessions))) if shows_all else step.asking
        if not rows and not self._is_recurrent:
            return {}
        answers = {} if self._failed is None else self.held(step, sessions)
        new = [row for row in rows if row not in answers] if answers else rows
        if self.is_stateful:  # Once it has heard the step's action, it is past this question.
            new = [row for row in new if sessions[row].announced is None]
        self._failed = list(sessions), list(step.steps), answers
        if shows_all and isinstance(self._kind, Callee):
            self._kind.supervise(step, sessions, new, answers)
        elif self._reuses and not self.disturbs_env:
            self._ask_once(step, sessions, new, answers)
        else:
            self._kind.ask(step, sessions, new, answers)
        return {row: answers[row] for row in rows if row in answers}

    def held(self, step: Step, sessions: Sequence[Session]) -> Answers:
        """What was already paid for, if this step has been tried before."""
        tried, steps, answers = self._failed or ([], [], {})
        paid = {(tried[row], steps[row]): answer for row, answer in answers.items()}
        places = enumerate(zip(sessions, step.steps, strict=True))
        return {row: paid[place] for row, place in places if place in paid}

    def _ask_once(
        self, step: Step, sessions: Sequence[Session], rows: list[int], answers: Answers
    ) -> None:
        """Ask only the questions that are new, and each of those once."""
        seen, remembered = step.observations.rows, self._remembered
        keys = {row: self._question_key(sessions[row], seen[row]) for row in rows}
        asker = {key: row for row, key in keys.items() if key not in remembered}
        self._kind.ask(step, sessions, list(asker.values()), answers)
        for row, key in keys.items():
            if answer := answers.get(asker[key]) if key in asker else remembered[key]:
                answers[row] = answer
                if len(remembered) < _MOST_REMEMBERED_ANSWERS:
                    remembered[key] = answer

    def _question_key(self, session: Session, observation: Any) -> Hashable:
        """Equal where the expert is known to face the same state."""
        if self._follows_paths:
            return session.path, observation_key(observation)
        if hasattr(self.expert, "state_key"):
            return self.expert.state_key(observation, session.env)
        return observation_key(observation)

    def announce(
        self, sessions: Sequence[Session], observations: Observations, actions: Sequence[Any]
    ) -> None:
        """Tell a stateful expert what is about to be executed: once, however often it is tried."""
        if self.is_stateful and hasattr(self.expert, "observe"):
            for session, seen, action in zip(sessions, observations.rows, actions, strict=True):
                if session.announced != (key := (observation_key(action),)):
                    self._dispatcher.tell(session.expert.observe, copied(seen), copied(action))
                    session.announced = key

    def commit(
        self,
        sessions: Sequence[Session],
        actions: Sequence[Any],
        rewards: Sequence[float] | None,
        charges: Sequence[float] | None,
        ended: Container[int],
    ) -> None:
        """Move the sessions on. Only an expert that `supervises` hears the last three."""
        self._failed = None
        if self._is_recurrent:
            for session in sessions:
                session.state = session.next_state
        elif self._follows_paths:
            for session, action in zip(sessions, actions, strict=True):
                # As text, because hash(-1) == hash(-2).
                session.path = hash((session.path, repr(observation_key(action))))
        elif self.is_stateful:
            for session in sessions:
                session.announced = None
            if self.supervises and rewards is not None and charges is not None:

                def report(row: int) -> Any:
                    outcome = float(rewards[row]), float(charges[row]), row in ended
                    return sessions[row].expert.outcome(*outcome)

                self._dispatcher.run(range(len(sessions)), report, lambda *_: None, in_turn=True)
