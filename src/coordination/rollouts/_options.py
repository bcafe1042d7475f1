"""The options that `explore`, `calibrate`, `teach`, `evaluate` and `diagnose` share."""

from typing import TypedDict

from coordination._checks import check_count, nearest_name
from coordination.experts import ExpertOptions

DEFAULT_BATCH_SIZE = 64


class RunOptions(TypedDict, total=False):
    """How episodes are played. While the expert answers in time, no option changes a result.

    Attributes:
        batch_size: Seeds played side by side (64, or the size of a vector env).
        max_envs: The most envs open at once (`batch_size` for each worker). With 1, one env
            is built and plays every episode.
        workers: Processes (1).
        shortcuts: False takes the plain path, without sharing or caching (True).
        max_steps: An episode this long is an error (10,000, or the env's own limit if longer).
        progress: Show a progress bar on standard error (False).
        expert_timeout: After this many seconds without an answer, the proposal is executed.
        max_concurrent_requests: How many requests may be under way at once.
        on_expert_error: "raise", or "ignore" to count an error as no answer.
    """

    batch_size: int
    max_envs: int | None
    workers: int
    shortcuts: bool
    max_steps: int | None
    progress: bool
    expert_timeout: float | None
    max_concurrent_requests: int | None
    on_expert_error: str


def check_options(options: RunOptions) -> RunOptions:
    known = RunOptions.__annotations__
    if unknown := [name for name in options if name not in known]:
        near = nearest_name(unknown[0], [*known, "score", "seeds", "cost"])
        raise TypeError(
            f"Unknown argument {unknown[0]!r}.{near} The docstring lists the arguments."
        )
    for name in ("batch_size", "workers"):
        check_count(name, options.get(name, 1))
    for name in ("max_envs", "max_steps"):
        if options.get(name) is not None:
            check_count(name, options.get(name))
    if options.get("workers", 1) > (options.get("max_envs") or options.get("workers", 1)):
        raise ValueError("Each worker needs an env. Lower workers, or raise max_envs.")
    return options


def expert_options(options: RunOptions) -> ExpertOptions:
    return ExpertOptions(
        options.get("expert_timeout"),
        options.get("max_concurrent_requests"),
        options.get("on_expert_error", "raise"),
    )
