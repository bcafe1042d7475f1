"""`score="auto"`."""

from typing import Any

from coordination.calibration._candidates import (
    PERCENTILES,
    fitted_scorers,
    ladders,
    with_baselines,
)
from coordination.calibration._result import best_return


def threshold_scores(pool: Any) -> Any:
    return ["margin"]


def search(pool: Any, validation: Any, guards: Any, certify: bool) -> Any:
    found = ladders(fitted_scorers(["stall"], pool, 1.0), pool, PERCENTILES, hand_over_after=8)
    return with_baselines(found), validation, best_return


def search_simulated(pool: Any, stages: Any, guards: Any) -> Any:
    trials, validation, chooser = search(pool, stages[0], guards, False)
    return trials, validation.play(trials), chooser
