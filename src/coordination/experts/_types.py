"""The values that pass between a coordinator and its expert."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from coordination._checks import check_non_negative
from coordination._observations import Observations


@dataclass(frozen=True)
class Answer:
    """An expert's action, with the price of this one request.

    Attributes:
        action: None leaves the step to the novice.
        cost: Takes the place of the usual cost, unless it is None.
    """

    action: Any
    cost: float | None = None

    def __post_init__(self) -> None:
        if self.cost is not None:
            vars(self)["cost"] = check_non_negative("An answer's cost", self.cost)


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Whether to ask at one step.

    Attributes:
        proposal: The novice's action, to be executed unless an expert gives another.
        confidence: The score of the rule's first condition. `threshold` is that condition's.
        scores: The score of each of the rule's conditions, by label.
        reason: Why it asks, in words; empty if it does not.
        probabilities: The softmax of the novice's logits, if it has any.
        stated_confidence: That of the novice's `Proposal`, if it gives one.
    """

    ask: bool
    proposal: Any
    confidence: float
    threshold: float
    scores: dict[str, float]
    reason: str
    probabilities: np.ndarray | None = field(compare=False, repr=False)
    stated_confidence: float | None = field(default=None, repr=False)


class Step(Protocol):
    """What the expert's client reads of a step that has been decided. Each episode has a row."""

    @property
    def observations(self) -> Observations: ...
    @property
    def keys(self) -> Sequence[int]: ...
    @property
    def steps(self) -> Sequence[int]: ...
    @property
    def masks(self) -> np.ndarray | None: ...
    @property
    def asking(self) -> list[int]: ...
    def decision(self, row: int, /) -> Decision: ...
