"""The rule file format."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from coordination._files import PathLike, read_archive, reporting_damage, write_archive
from coordination.rules._episode_scores import RandomScorer, RepeatsScorer, StallScorer
from coordination.rules._function_score import FunctionScorer
from coordination.rules._gate_score import GateScorer
from coordination.rules._hazard_score import HazardScorer
from coordination.rules._novelty_scores import KnnScorer, MahalanobisScorer, UnseenScorer
from coordination.rules._parts import CONDITION_SETTINGS, Condition, Options
from coordination.rules._prediction_scores import BayesianScorer, LogitScorer, ValueScorer
from coordination.rules._scorer import Scorer

VERSION = 1
_SCORERS: tuple[type[Scorer], ...] = (
    *(LogitScorer, BayesianScorer, ValueScorer, RandomScorer, RepeatsScorer, StallScorer),
    *(KnnScorer, MahalanobisScorer, UnseenScorer, GateScorer, HazardScorer, FunctionScorer),
)


def write_rule(path: PathLike, conditions: Sequence[Condition], options: Options) -> None:
    stored = []
    arrays: dict[str, Any] = {}
    for index, condition in enumerate(conditions):
        settings, own_arrays = condition.scorer._stored()
        arrays |= {f"{index}/{name}": array for name, array in own_arrays.items()}
        entry = {"score": condition.scorer._kind, "settings": settings, "arrays": list(own_arrays)}
        for name in CONDITION_SETTINGS:
            value = getattr(condition, name)
            # JSON has no infinity.
            entry[name] = str(value) if value is not None and math.isinf(value) else value
        stored.append(entry)
    write_archive(path, "rule", VERSION, {"conditions": stored, "options": asdict(options)}, arrays)


def read_rule(
    path: PathLike, functions: Mapping[str, Callable[..., Any]]
) -> tuple[tuple[Condition, ...], Options]:
    header, arrays = read_archive(path, "rule", VERSION)
    with reporting_damage(path, "rule"):
        needed = [c["settings"]["name"] for c in header["conditions"] if c["score"] == "function"]
    for name in needed:
        if name not in functions:
            raise ValueError(
                f"{path} uses your own score {name!r}, and rule files hold no code. Load it with "
                f"HelpRule.load(path, scores={{{name!r}: function}})."
            )
    classes = {each._kind: each for each in _SCORERS}
    conditions = []
    with reporting_damage(path, "rule"):
        for index, entry in enumerate(header["conditions"]):
            settings = entry["settings"]
            if entry["score"] == "function":
                settings = {**settings, "function": functions[settings["name"]]}
            own_arrays = {name: arrays[f"{index}/{name}"] for name in entry["arrays"]}
            scorer = classes[entry["score"]](**settings, **own_arrays)
            values = [entry[name] for name in CONDITION_SETTINGS]
            conditions.append(
                Condition(scorer, *(float(v) if type(v) is str else v for v in values))
            )
        return tuple(conditions), Options(**header["options"])
