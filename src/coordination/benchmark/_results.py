"""The results in a run folder, as arrays. Nothing here unpickles or needs an env."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from coordination._files import reporting_damage
from coordination.benchmark._methods import ALONE
from coordination.benchmark._store import Artifact, RunFolder
from coordination.metrics import cost_auc

FAILED, UNFINISHED = "Failed.", "Not finished."
_RESUME = "Run the benchmark again to finish it."
_COUNTS = ("env_returns", "requests", "switches", "lengths", "successes")
# Plain AUCs are averaged across tasks only while the experts' returns are within this factor.
_SIMILAR_SCALES = 1.5


@dataclass(frozen=True, eq=False)
class Returns:
    """One method's returns after cost, `(novices, alphas, levels)`. The ceiling has only these."""

    alphas: list[float]
    returns: np.ndarray
    #: For each novice: its rules, its notes and what its tuning spent.
    metadata: list[dict[str, Any]]

    @cached_property
    def areas(self) -> np.ndarray:
        """The AUC of each novice on each level."""
        return cost_auc(self.returns.transpose(0, 2, 1), self.alphas)


@dataclass(frozen=True, eq=False)
class Played(Returns):
    """One method's test episodes."""

    env_returns: np.ndarray
    requests: np.ndarray
    switches: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray

    @property
    def help_rates(self) -> np.ndarray:
        """One for each alpha."""
        return self.requests.sum(axis=(0, 2)) / self.lengths.sum(axis=(0, 2))


class Scale(NamedTuple):
    """Relative returns are 0 at the `floor` and 1 at the expert's return, `height` above it."""

    floor: float
    height: float


@dataclass(frozen=True, eq=False)
class TaskResults:
    """`played` and `notes` go by validation and method. A method without results has a note."""

    config: dict[str, Any]
    reference: dict[str, Any] | None
    played: dict[tuple[str, str], Returns]
    notes: dict[tuple[str, str], list[str]]
    diagnosis: Artifact | None
    animation: Artifact | None
    failure: str | None
    #: For each seed, a text that is equal only for the same novice, in any task.
    novices: tuple[str, ...] = ()
    #: Whether any novice was trained by an earlier run.
    borrowed: bool = False

    @property
    def name(self) -> str:
        return self.config["name"]

    @cached_property
    def scale(self) -> Scale | None:
        """None where the expert's return is neither positive nor above that of random actions."""
        if self.reference is None:
            return None
        expert = self.reference["expert_return"]
        floor = 0.0 if expert > 0 else self.reference.get("random_test_return", expert)
        return Scale(floor, expert - floor) if expert > floor else None

    def kind(self, method: str) -> str:
        """The name behind a method's label."""
        return self.config.get("method_options", {}).get(method, {}).get("score", method)

    def listed(self, validation: str) -> dict[str, Returns]:
        """The methods that the config asks for and that have results."""
        methods = self.config["methods"]
        return {m: self.played[validation, m] for m in methods if (validation, m) in self.played}

    def best(self, validation: str, kinds: Sequence[str]) -> str | None:
        """The label with the highest test AUC among the methods of these kinds."""
        labels = [m for v, m in self.played if v == validation and self.kind(m) in kinds]
        return max(labels, key=lambda m: self.played[validation, m].areas.mean(), default=None)

    def alone(self, agent: str) -> Played | None:
        """The episodes of "novice" or "expert", which are played even if not listed."""
        found = (each for (_, method), each in self.played.items() if method == agent)
        return next((each for each in found if isinstance(each, Played)), None)


@dataclass(frozen=True, eq=False)
class Results:
    config: dict[str, Any]
    packages: dict[str, str]
    tasks: list[TaskResults]

    @cached_property
    def methods(self) -> dict[str, str]:
        """Every label, with the name behind it."""
        return {m: task.kind(m) for task in self.tasks for m in task.config["methods"]}

    @cached_property
    def scales_differ(self) -> bool:
        """Whether a mean of plain AUCs would be ruled by the tasks with the largest returns."""
        measured = [task for task in self.tasks if task.reference]
        scales = [task.scale for task in measured if task.scale]
        if len(measured) < 2 or not scales:
            return False
        if len(scales) < len(measured) or any(scale.floor for scale in scales):
            return True
        heights = [scale.height for scale in scales]
        return max(heights) > _SIMILAR_SCALES * min(heights)


def _returns(
    artifacts: list[Artifact], task: dict[str, Any], costs: list[float], alphas: list[float]
) -> Returns:
    metadata = [each.metadata for each in artifacts]
    if "returns" in artifacts[0].arrays:
        return Returns(alphas, np.stack([each.arrays["returns"] for each in artifacts]), metadata)
    counts = {name: np.stack([each.arrays[name] for each in artifacts]) for name in _COUNTS}
    if task["success_return"] is not None:
        counts["successes"] = counts["env_returns"] >= task["success_return"]
    paid = [_paid(each.arrays, costs, task["switch_cost"]) for each in artifacts]
    return Played(alphas, counts["env_returns"] - np.stack(paid), metadata, **counts)


def _paid(arrays: dict[str, np.ndarray], costs: list[float], switch_cost: float) -> np.ndarray:
    """An answer with a price of its own costs that, and not the alpha's cost."""
    unpriced = arrays["requests"] - arrays.get("priced_requests", 0)
    requests = np.array(costs)[:, None] * unpriced + arrays.get("prices", 0.0)
    return requests + switch_cost * arrays["switches"]


def _artifact_names(index: dict[str, Any], seed: int) -> Iterator[str]:
    for by_method in index["results"][str(seed)].values():
        yield from by_method.values()


def _novices(task: dict[str, Any], index: dict[str, Any], seeds: list[int]) -> tuple[str, ...]:
    """Older folders know a user's own novices only by what the config says of them."""
    stated = itertools.cycle(task["novice"] or [None])
    pairs = zip(seeds, stated, strict=False)
    return tuple(str(index["novices"][str(seed)] or own) for seed, own in pairs)


def _task_results(
    read: Callable[[str], Artifact | None],
    config: dict[str, Any],
    task: dict[str, Any],
    index: dict[str, Any],
    failure: str | None,
) -> TaskResults:
    reference, played, notes = read(index["reference"]), {}, {}
    for validation in config["validation"]:
        by_seed = [index["results"][str(seed)][validation] for seed in config["seeds"]]
        for method in dict.fromkeys([*ALONE, *task["methods"]]):
            if method not in by_seed[0]:  # It is kept to the other validation.
                continue
            key, names = (validation, method), [each[method] for each in by_seed]
            found = [each for each in map(read, names) if each is not None]
            reasons = [each.metadata["skipped"] for each in found if "skipped" in each.metadata]
            if reference is None or len(found) < len(names):
                notes[key] = [FAILED if failure else UNFINISHED]
            elif reasons:
                notes[key] = [f"Left out for {len(reasons)} of {len(found)} seeds. {reasons[0]}"]
            else:
                costs = reference.metadata["costs"]["test"]
                played[key] = _returns(found, task, costs, config["alphas"])
                notes[key] = list(dict.fromkeys(n for e in found for n in e.metadata["notes"]))
    if left_out := [seed for seed in index["results"] if int(seed) not in config["seeds"]]:
        seeds = f"seed{'s' * (len(left_out) > 1)} {', '.join(left_out)}"
        failure = failure or f"The run stopped early, so the results are without {seeds}. {_RESUME}"
    elif [UNFINISHED] in notes.values():
        failure = f"Some results are missing. {_RESUME}"
    return TaskResults(
        config=task,
        reference=reference.metadata if reference else None,
        played=played,
        notes=notes,
        diagnosis=read(index["diagnosis"]),
        animation=read(index["animation"]),
        failure=failure,
        novices=_novices(task, index, config["seeds"]),
        borrowed=bool(index.get("borrowed")),
    )


def load_results(folder: RunFolder) -> Results:
    """Of a run that stopped early, the first seeds that are whole, if there are any."""
    manifest, read = folder.manifest(), cache(folder.artifact)
    with reporting_damage(folder.path / "run.json", "run"):
        config, failures = manifest["config"], manifest["failures"]
        pairs = list(zip(config["tasks"], manifest["units"], strict=True))
        sound = [index for task, index in pairs if task["name"] not in failures]

        def is_whole(seed: int) -> bool:
            return all(read(name) for index in sound for name in _artifact_names(index, seed))

        config["seeds"] = list(itertools.takewhile(is_whole, config["seeds"])) or config["seeds"]
        tasks = [
            _task_results(read, config, task, index, failures.get(task["name"]))
            for task, index in pairs
        ]
        return Results(config, manifest["packages"], tasks)
