"""Scores read straight off the novice's prediction, and the random one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coordination import scores
from coordination._checks import check_positive
from coordination.policies import Actions, BoxActions, MultiDiscreteActions
from coordination.rules._batch import StepBatch
from coordination.rules._score import BuiltinScore, RecordedSteps
from coordination.scores import LOGIT_SCORES, joint_score

BAYESIAN_SCORES = (
    "predictive_entropy",
    "expected_entropy",
    "mutual_information",
    "action_variance",
)
_ANYWHERE = "knn, mahalanobis, unseen, value, confidence, stall, repeats, random"


def _meaningless(name: str, actions: Actions) -> ValueError:
    others = _ANYWHERE
    if isinstance(actions, BoxActions):
        others = f"entropy (of a Gaussian actor), action_variance (of a posterior), {_ANYWHERE}"
    elif isinstance(actions, MultiDiscreteActions):
        others = f"{', '.join(LOGIT_SCORES + BAYESIAN_SCORES[:3])}, {_ANYWHERE}"
    return ValueError(
        f"The score {name!r} has no meaning on the action space {actions.space}. "
        f"These do: {others}."
    )


class _Tempered(BuiltinScore):
    saved = ("name", "temperature")
    #: The one of its names that has a meaning on a Box.
    _on_box: str

    def __init__(self, name: str, temperature: float = 1.0) -> None:
        self.name = name
        self.temperature = check_positive("The score temperature", temperature)

    def check_actions(self, actions: Actions) -> None:
        if isinstance(actions, BoxActions):
            meaningful = self.name == self._on_box
        else:
            discrete = isinstance(actions, MultiDiscreteActions)
            meaningful = discrete and self.name != "action_variance"
        if not meaningful:
            raise _meaningless(self.name, actions)


class Logit(_Tempered):
    kind = "logit"
    names = {name: {"name": name} for name in LOGIT_SCORES}
    _on_box = "entropy"

    def score_states(self, batch: StepBatch) -> np.ndarray:
        if not batch.actions.continuous:
            return joint_score(self.name, batch.softmaxes(self.temperature))
        if batch.std is None:
            raise ValueError(
                "This actor is deterministic, so it has no 'entropy'. These scores have a "
                f"meaning for it: action_variance (of a posterior), {_ANYWHERE}."
            )
        variance = self.temperature * batch.std.astype(np.float64) ** 2
        return -0.5 * (np.log(2 * np.pi * variance) + 1).sum(axis=1)


class Bayesian(_Tempered):
    """Over several independent choices, the sum of their scores."""

    kind = "bayesian"
    names = {name: {"name": name} for name in BAYESIAN_SCORES}
    uses_samples = True
    _on_box = "action_variance"

    def score_states(self, batch: StepBatch) -> np.ndarray:
        if batch.samples is None:
            raise ValueError(
                f"The score {self.name!r} needs several sampled predictions. Use "
                "Ensemble(members), MCDropout(novice) or Laplace(novice, pool) as the novice."
            )
        samples, actions = batch.samples.astype(np.float64), batch.actions
        if isinstance(actions, BoxActions):
            return scores.action_variance(actions.into_bounds(samples, batch.prediction.squashed))
        assert isinstance(actions, MultiDiscreteActions)
        function = getattr(scores, self.name)
        parts = actions.split(samples / self.temperature)
        return np.stack([function(part) for part in parts], axis=1).sum(axis=1)


class Value(BuiltinScore):
    """The critic's estimate: the novice asks where it expects little."""

    kind = name = "value"
    names = {name: {}}
    uses_value = True

    def score_states(self, batch: StepBatch) -> np.ndarray:
        if batch.value is None:
            raise ValueError(
                "The score 'value' needs a critic, and this novice has none. Use an SB3 model, "
                "or give Prediction.value."
            )
        return batch.value


class Confidence(BuiltinScore):
    """What the novice itself says of its action."""

    kind = name = "confidence"
    names = {name: {}}

    def score_states(self, batch: StepBatch) -> np.ndarray:
        if batch.confidence is None:
            raise ValueError(
                "The score 'confidence' needs a novice that states one. Return "
                "Proposal(action, confidence), or score its logits with 'max_prob'."
            )
        return batch.confidence


class Random(BuiltinScore):
    """A uniform number, so the threshold is the probability of asking."""

    kind = name = "random"
    names = {name: {}}
    ignores_the_past = True

    def step(self, batch: StepBatch, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        return batch.uniforms(), memories

    def candidate_thresholds(
        self, pool: RecordedSteps, percentiles: Sequence[float]
    ) -> list[tuple[float | None, float]]:
        return [(percentile, percentile / 100) for percentile in percentiles]

    def describe_threshold(self, threshold: float) -> str:
        return f"at random, with probability {min(max(threshold, 0), 1):.3g}"
