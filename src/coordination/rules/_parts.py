"""The checked parts of a rule."""

import math
from dataclasses import dataclass, fields
from typing import Any

from coordination._checks import check_count, check_share, check_threshold
from coordination.rules._scorer import Scorer


@dataclass(frozen=True)
class Condition:
    """One comparison of a score with a threshold."""

    scorer: Scorer
    threshold: float
    min_expert_steps: float = 1
    hand_back_threshold: float | None = None
    tie_threshold: float | None = None
    tie_share: float = 0.0

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "threshold": check_threshold("The threshold", self.threshold),
            "tie_share": check_share("tie_share", self.tie_share),
        }
        if self.min_expert_steps != math.inf:
            checked["min_expert_steps"] = check_count("min_expert_steps", self.min_expert_steps)
        for name in ("hand_back_threshold", "tie_threshold"):
            if (value := getattr(self, name)) is not None:
                checked[name] = check_threshold(name, value)
                if value < self.threshold:
                    raise ValueError(
                        f"{name} ({value}) is under the threshold ({self.threshold}). "
                        "Make it at least as high."
                    )
        if self.tie_share and self.tie_threshold is None:
            raise ValueError("tie_share needs a tie_threshold. Give both or neither.")
        vars(self).update(checked)


@dataclass(frozen=True)
class Options:
    """What holds for a whole rule, however many conditions it has."""

    budget: int | None = None
    hand_over_after: int | None = None
    target_help_rate: float | None = None
    deterministic: bool | None = None
    # What a calibrated rule was made for.
    action_space: str | None = None
    feature_size: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("budget", 0), ("hand_over_after", 1), ("feature_size", 0)):
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = check_count(name, value, least)
        if self.target_help_rate is not None:
            vars(self)["target_help_rate"] = check_share("target_help_rate", self.target_help_rate)
        if self.deterministic not in (None, True, False):
            raise ValueError(f"deterministic must be True or False, not {self.deterministic!r}.")
        if self.deterministic is not None:
            vars(self)["deterministic"] = bool(self.deterministic)


CONDITION_SETTINGS = tuple(field.name for field in fields(Condition))[1:]
OPTION_SETTINGS = tuple(field.name for field in fields(Options))
