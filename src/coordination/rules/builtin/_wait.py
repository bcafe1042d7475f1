"""`wait`: let the novice try for some time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coordination.rules._batch import StepBatch
from coordination.rules._score import BuiltinScore, RecordedSteps


class Wait(BuiltinScore):
    """Minus the step's number, so that the expert finishes an episode that has gone on too long."""

    kind = name = "wait"
    names = {name: {}}
    ignores_the_past = True

    def step(self, batch: StepBatch, memories: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        return -batch.steps, memories

    def candidate_thresholds(
        self, pool: RecordedSteps, percentiles: Sequence[float]
    ) -> list[tuple[float | None, float]]:
        """At percentile p, the novice gets as many steps as p% of the pool's episodes exceed.

        Episodes often all last until a time limit, and those of a shift last longer. So shares
        and multiples of the median length are tried too.
        """
        lengths = getattr(pool, "lengths", None)
        if lengths is None:
            lengths = pool.steps[np.diff(pool.steps, append=0) <= 0] + 1
        waits = np.percentile(lengths, 100 - np.array(percentiles), method="higher").tolist()
        others = {math.ceil(share * np.median(lengths)) for share in (0.25, 0.5, 0.75, 2, 4)}
        found = [
            *zip(percentiles, waits, strict=True),
            *((None, n) for n in sorted(others - {*waits})),
        ]
        return [(percentile, 0.5 - steps) for percentile, steps in found]

    def describe_threshold(self, threshold: float) -> str:
        steps = math.floor(-threshold) + 1
        if steps <= 0:
            return "from the first step"
        return f"once the episode has lasted {steps} {'step' if steps == 1 else 'steps'}"
