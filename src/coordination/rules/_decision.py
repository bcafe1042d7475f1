"""The decision step. Every wrapper and the runner ask for help through `decide`.

A *lane* is one rule followed through one episode.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from coordination._streams import Stream
from coordination.rules._episode import Moment
from coordination.rules._rule import HelpRule
from coordination.rules._scorer import Scorer

_NOBODY = -1


class Lanes(NamedTuple):
    """What each lane remembers of its episode."""

    requests: np.ndarray
    switches: np.ndarray
    #: 1 if the expert acted last, 0 if the novice did, `_NOBODY` at the first step.
    last_actor: np.ndarray
    #: Steps that the expert has yet to take, whatever the scores say.
    owed: np.ndarray

    @classmethod
    def fresh(cls, count: int) -> Self:
        zeros = np.zeros(count, dtype=np.int64)
        return cls(zeros, zeros.copy(), np.full(count, _NOBODY), np.zeros(count))

    def select(self, rows: Any) -> "Lanes":
        return Lanes(*(array[rows] for array in self))

    def assign(self, rows: Any, lanes: "Lanes") -> None:
        for array, values in zip(self, lanes, strict=True):
            array[rows] = values


class RuleTable:
    """Rules as arrays `(rules, conditions)`. An option that no rule uses is None."""

    def __init__(self, rules: Sequence[HelpRule]) -> None:
        self.rules = list(rules)
        distinct: dict[Hashable, Scorer] = {}
        for rule in rules:
            for condition in rule._conditions:
                distinct.setdefault(condition.scorer._identity, condition.scorer)
        self.scorers = list(distinct.values())
        column_of = {identity: column for column, identity in enumerate(distinct)}
        self.column = self._by_condition(lambda c: column_of[c.scorer._identity], 0)
        self.threshold = self._by_condition(lambda c: c.threshold, -np.inf)
        self.hand_back = self._if_used("hand_back_threshold", None, -np.inf)
        self.tie_threshold = self._if_used("tie_threshold", None, -np.inf)
        self.tie_share = self._by_condition(lambda c: c.tie_share, 0.0)
        self.min_steps = self._if_used("min_expert_steps", 1, 1.0)
        self.budget = self._by_rule("budget")
        self.hand_over_after = self._by_rule("hand_over_after")

    def _by_condition(self, value_of: Any, padding: float) -> np.ndarray:
        width = max(len(rule._conditions) for rule in self.rules)
        rows = [[value_of(c) for c in rule._conditions] for rule in self.rules]
        return np.array([row + [padding] * (width - len(row)) for row in rows])

    def _if_used(self, name: str, unused: Any, neutral: float) -> np.ndarray | None:
        if all(getattr(c, name) == unused for rule in self.rules for c in rule._conditions):
            return None
        return self._by_condition(
            lambda c: neutral if getattr(c, name) == unused else float(getattr(c, name)), neutral
        )

    def _by_rule(self, name: str) -> np.ndarray | None:
        values = [getattr(rule, name) for rule in self.rules]
        if all(value is None for value in values):
            return None
        return np.array([np.inf if value is None else value for value in values])


class Decision(NamedTuple):
    asked: np.ndarray
    #: The score of each lane's first condition.
    confidence: np.ndarray
    lanes: Lanes


def decide(
    table: RuleTable,
    moment: Moment,
    scores: np.ndarray,
    lanes: Lanes,
    rule: np.ndarray,
    row: np.ndarray,
    online_threshold: float | None = None,
) -> Decision:
    """Lane i follows `table.rules[rule[i]]` in the episode at `row[i]` of `moment`.

    `scores` is `(episodes, table.scorers)`. No argument is changed.
    """
    confidence = scores[row[:, None], table.column[rule]]
    threshold = table.threshold[rule] if online_threshold is None else online_threshold
    low = confidence < threshold
    if table.hand_back is not None:
        low |= (lanes.last_actor == 1)[:, None] & (confidence < table.hand_back[rule])
    if table.tie_threshold is not None:
        splits_tie = moment.luck(Stream.TIES)[row] < table.tie_share[rule]
        low |= splits_tie & (confidence < table.tie_threshold[rule])

    owed = lanes.owed
    if table.min_steps is not None:
        wanted = np.where(low, table.min_steps[rule], 0.0).max(axis=1)
        # A request in progress is not renewed, but a hand-over takes effect at once.
        owed = np.where((owed > 0) & (wanted < np.inf), owed, wanted)
    if table.hand_over_after is not None:
        looping = np.array(moment.sightings())[row] >= table.hand_over_after[rule]
        owed = np.where(looping, np.inf, owed)
    asked = low.any(axis=1) | (owed > 0)
    if table.budget is not None:
        asked &= lanes.requests < table.budget[rule]

    actor = asked.astype(np.int64)
    switched = lanes.last_actor == 1 - actor
    after = Lanes(lanes.requests + actor, lanes.switches + switched, actor, np.maximum(owed - 1, 0))
    return Decision(asked, confidence[:, 0], after)
