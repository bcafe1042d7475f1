"""The decision step, written once for every wrapper, the runner and users' own loops.

    predict -> decide -> (the expert answers) -> resolve -> (the env moves) -> commit

State goes in and comes out. Only `commit` changes anything, so a step that fails leaves no trace.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coordination._observations import Observations, copied, observation_key
from coordination._streams import Stream
from coordination.core._recorder import Recorder
from coordination.core._types import Ending, EpisodeStates
from coordination.experts import Answer, Decision
from coordination.policies import Actor, Output, Policy, Prediction, actions_of
from coordination.rules import (
    Feedback,
    HelpRule,
    History,
    Learner,
    RuleState,
    RuleTable,
    StepBatch,
    Verdict,
    decide,
    learner_of,
    reason,
    run_score,
    run_watching_state,
)

_LARGEST = np.finfo(np.float64).max
_WATCHED_STEPS = (1, 4, 16, 64)


class Predicted(NamedTuple):
    """The novice's one forward pass of a step."""

    episodes: EpisodeStates
    observations: Observations
    output: Output


class Decisions(NamedTuple):
    """Whether each rule asks in each of its episodes. `verdict` has the entries of `rules`."""

    predicted: Predicted
    batch: StepBatch
    proposals: list[Any]
    memories: list[tuple[Any, ...]]
    table: RuleTable
    rules: RuleState
    verdict: Verdict
    #: What took the place of the first condition's threshold, if anything did.
    threshold: float | None
    #: The rows of the episodes in which some rule asks.
    asking: list[int]
    #: The action masks, for an expert that needs them.
    masks: np.ndarray | None = None

    @property
    def observations(self) -> Observations:
        return self.predicted.observations

    @property
    def keys(self) -> list[int]:
        return self.predicted.episodes.keys

    @property
    def steps(self) -> list[int]:
        return self.predicted.episodes.steps

    def reason(self, entry: int) -> str:
        rule = self.table.rules[self.rules.rule[entry]]
        return reason(rule, self.verdict, entry, self.threshold)

    def decision(self, entry: int) -> Decision:
        rule, row = int(self.rules.rule[entry]), int(self.rules.episode[entry])
        confidences = self.verdict.confidences[entry].tolist()
        stated = self.batch.confidence
        return Decision(
            ask=bool(self.verdict.asked[entry]),
            proposal=copied(self.proposals[row]),
            confidence=confidences[0],
            threshold=self.table.rules[rule].threshold
            if self.threshold is None
            else self.threshold,
            scores=dict(zip(self.table.labels(rule), confidences, strict=False)),
            reason=self.reason(entry),
            probabilities=None if self.batch.logits is None else self.batch.probabilities[row],
            stated_confidence=None if stated is None else float(stated[row]),
        )


class Transition(NamedTuple):
    """The actions to execute, and the states that follow once they are.

    Where rules share an episode and act apart, those that ask go on in a new last row.
    """

    decisions: Decisions
    actions: list[Any]
    episodes: EpisodeStates
    rules: RuleState
    #: For each new row, the row that it parts from.
    forked_from: list[int]


class BatchCoordinator:
    """A novice and some rules, for any number of episodes at a time.

    Args:
        temperature: Divides the logits that actions are drawn from.
        remember: Cache what a memoryless novice makes of an observation. Only for one that does
            not change meanwhile.
        recorder: Hears of each committed step.
    """

    def __init__(
        self,
        novice: Policy,
        rules: Sequence[HelpRule],
        action_space: Any,
        *,
        cost: float = 0.0,
        switch_cost: float = 0.0,
        temperature: float = 1.0,
        remember: bool = False,
        recorder: Recorder | None = None,
        learner: Learner | None = None,
    ) -> None:
        self.actions = actions_of(action_space)
        self.cost, self.switch_cost, self.recorder = cost, switch_cost, recorder
        self._decided = 0
        self.learner = learner or learner_of(rules[0])
        if len(rules) > 1 and any(learner_of(rule) for rule in rules):
            raise ValueError("A rule that changes as it plays must be played alone.")
        self._use(rules if self.learner is None else [self.learner.rule])
        self.novice = Actor(
            novice,
            self.actions,
            deterministic=rules[0].deterministic,
            temperature=temperature,
            remember=remember,
            score_states=self._score_states,
            wants_value=bool(recorder) or any(score.uses_value for score in self.table.scores),
            wants_samples=bool(recorder) or any(score.uses_samples for score in self.table.scores),
        )

    def _use(self, rules: Sequence[HelpRule]) -> None:
        self.table = RuleTable(rules)
        self.table.check_actions(self.actions)

    def start(self, numbers: Sequence[int], keys: Sequence[int]) -> EpisodeStates:
        count, scores = len(keys), self.table.step_scores.values()
        return EpisodeStates(
            numbers=list(numbers),
            keys=list(keys),
            steps=[0] * count,
            last_actions=[None] * count,
            last_requests=[-1] * count,
            novice_states=[None] * count,
            memories=[tuple(score.start() for score in scores) for _ in keys],
        )

    def predict(
        self, episodes: EpisodeStates, observations: Observations, masks: np.ndarray | None = None
    ) -> Predicted:
        output = self.novice.run(observations, episodes.novice_states, masks)
        return Predicted(episodes, observations, output)

    def _score_states(self, observations: Observations, prediction: Prediction) -> np.ndarray:
        """The scores of the state alone are part of the novice's output, and cached with it."""
        if prediction.features is not None:
            self.table.check_features(prediction.features.shape[1])
        batch, no_memories = (
            StepBatch(observations, prediction, self.actions),
            [None] * len(observations),
        )
        scores = np.zeros((len(observations), len(self.table.scores)))
        for column, score in self.table.state_scores.items():
            scores[:, column] = run_score(score, batch, no_memories)[0]
        return scores

    def propose(self, predicted: Predicted) -> list[Any]:
        episodes, _, output = predicted
        return self.novice.draw(output.parameters, episodes.keys, episodes.steps, Stream.NOVICE)

    def decide(
        self,
        predicted: Predicted,
        rules: RuleState,
        proposals: Sequence[Any] | None = None,
        threshold: float | None = None,
    ) -> Decisions:
        """`proposals` take the place of the novice's, and `threshold` that of the rule's."""
        episodes, observations, output = predicted
        if proposals is None:
            proposals = self.propose(predicted)
        else:
            proposals = [self.actions.checked(each, "novice", clip=True) for each in proposals]
        last_requests = episodes.last_requests if self.table.uses_requests else None
        history = History(episodes.keys, episodes.steps, episodes.last_actions, last_requests)
        batch = StepBatch(observations, output.prediction, self.actions, proposals, history)

        assert output.scores is not None
        scores, memories = output.scores, episodes.memories
        if self.table.step_scores:
            scores, after = scores.copy(), []
            self._decided += 1
            run = run_watching_state if self._decided in _WATCHED_STEPS else run_score
            by_score = zip(self.table.step_scores.items(), zip(*memories, strict=True), strict=True)
            for (column, score), before in by_score:
                scores[:, column], own = run(score, batch, before)
                after.append(own)
            memories = list(zip(*after, strict=True))
        if not np.isfinite(scores).all():
            scores = self._comparable(scores)

        if threshold is None and self.learner is not None:
            threshold = self.learner.threshold
        verdict = decide(self.table, rules, scores, batch, threshold)
        asking = sorted(set(rules.episode[verdict.asked].tolist()))
        return Decisions(
            predicted, batch, proposals, memories, self.table, rules, verdict, threshold, asking
        )

    def _comparable(self, scores: np.ndarray) -> np.ndarray:
        if (broken := np.isnan(scores).any(axis=0)).any():
            raise ValueError(
                f"The score {self.table.scores[broken.argmax()].name!r} is NaN, so the novice "
                "would never ask. Check the score, the novice's weights and the observation."
            )
        return np.minimum(scores, _LARGEST)  # Always asking must include a score of inf.

    def resolve(self, decisions: Decisions, answers: Mapping[int, Answer]) -> Transition:
        """`answers` go by row. A request may lack one, and one may come without a request."""
        before, rules = decisions.predicted.episodes, decisions.rules
        states = decisions.predicted.output.prediction.states
        episodes = EpisodeStates(
            numbers=before.numbers,
            keys=before.keys,
            steps=[step + 1 for step in before.steps],
            last_actions=list(decisions.proposals),
            last_requests=list(before.last_requests),
            novice_states=before.novice_states if states is None else list(states),
            memories=decisions.memories,
        )
        after = rules.after(decisions.verdict, *_answered_and_priced(decisions, answers))
        forked_from = self._parting(decisions, answers)
        new_row = {row: len(before.keys) + index for index, row in enumerate(forked_from)}
        if forked_from:
            episodes = episodes.joined(episodes.take(forked_from))
            goes_to = np.arange(len(before.keys))
            goes_to[forked_from] = list(new_row.values())
            moved = np.where(decisions.verdict.asked, goes_to[rules.episode], rules.episode)
            after = after._replace(episode=moved)
        for row in decisions.asking:
            episodes.last_requests[new_row.get(row, row)] = before.steps[row]
        for row, answer in answers.items():
            if answer.action is not None:
                episodes.last_actions[new_row.get(row, row)] = answer.action
        return Transition(decisions, episodes.last_actions, episodes, after, forked_from)

    def _parting(self, decisions: Decisions, answers: Mapping[int, Answer]) -> list[int]:
        """The rows where only some rules ask, and where that makes a difference."""
        if not decisions.asking or len(decisions.rules.rule) == len(decisions.proposals):
            return []
        not_asking = set(decisions.rules.episode[~decisions.verdict.asked].tolist())
        return [
            row
            for row in decisions.asking
            if row in not_asking
            and (self.table.uses_requests or _differs(answers.get(row), decisions.proposals[row]))
        ]

    def charges(self, transition: Transition) -> np.ndarray:
        """What help costs each entry at this step."""
        before, after = transition.decisions.rules, transition.rules
        charges = self.cost * transition.decisions.verdict.asked
        if after.prices is not before.prices:
            is_priced = after.priced_requests != before.priced_requests
            charges = np.where(is_priced, 0.0, charges) + (after.prices - before.prices)
        if self.switch_cost:
            charges = charges + self.switch_cost * (after.switches - before.switches)
        return charges

    def commit(self, transition: Transition, rewards: Any, endings: Mapping[int, Ending]) -> None:
        """Let a rule that learns, and a recorder, hear of a step that has been executed."""
        if self.learner is None and self.recorder is None:
            return
        decisions, table = transition.decisions, self.table
        steps_first = next(iter(table.step_scores), None) == 0
        feedback = Feedback(
            batch=decisions.batch,
            episodes=transition.episodes.numbers,
            confidences=decisions.verdict.confidences,
            memories=[each[0] if steps_first else None for each in decisions.memories],
            asked=decisions.verdict.asked,
            answered=transition.rules.answers != decisions.rules.answers,
            actions=transition.actions,
            rewards=np.array(rewards, dtype=np.float64),
            charges=self.charges(transition),
            cost=self.cost,
        )
        if self.recorder is not None:
            self.recorder.add(feedback, endings)
        if self.learner is not None:
            self.learner.learn(feedback)
            self.finish([feedback.episodes[row] for row in endings])

    def finish(self, numbers: Sequence[int]) -> None:
        """These episodes are over, and a rule that learns may change."""
        if self.learner is not None:
            for number in numbers:
                self.learner.finish(number)
            if self.learner.rule is not self.table.rules[0]:
                self._use([self.learner.rule])
                self.novice.forget()


def _differs(answer: Answer | None, proposal: Any) -> bool:
    if answer is None or answer.action is None:
        return False
    return observation_key(answer.action) != observation_key(proposal)


def _answered_and_priced(
    decisions: Decisions, answers: Mapping[int, Answer]
) -> tuple[np.ndarray, np.ndarray | None]:
    """For each entry: whether the expert acts, and its answer's own price or NaN."""
    asked, rows = decisions.verdict.asked, decisions.rules.episode
    acting = [row for row, answer in answers.items() if answer.action is not None]
    prices = {row: answer.cost for row, answer in answers.items() if answer.cost is not None}
    if not prices and acting == decisions.asking:
        return asked, None
    # An answer is for the rules that asked. If none did, it is a take-over from them all.
    receives = asked | ~np.isin(rows, decisions.asking)
    by_entry = np.array([prices.get(row, np.nan) for row in rows.tolist()])
    return receives & np.isin(rows, acting), np.where(receives, by_entry, np.nan)
