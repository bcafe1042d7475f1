"""Playing batches of seeds in worker processes."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium as gym

from coordination._parallel import loading_for_good, process_pool
from coordination.experts import Spending
from coordination.rollouts._outcomes import Outcomes
from coordination.rollouts._runner import Job


class _Result(NamedTuple):
    outcomes: Outcomes
    recorder: Any
    expert_calls: int
    env_steps: int
    fault: str | None
    warnings: list[Warning | str]


class _Worker:
    """A worker keeps its envs and caches between batches."""

    rollouts: Any = None
    job_bytes: bytes = b""
    job: Job


def _work(setup: bytes, job: bytes, seeds: Sequence[int]) -> _Result:
    import cloudpickle

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if _Worker.rollouts is None:
            with loading_for_good():
                make, specs = cloudpickle.loads(setup)
                _register(specs)
                _Worker.rollouts = make()
        if job != _Worker.job_bytes:
            _Worker.job, _Worker.job_bytes = cloudpickle.loads(job), job
        rollouts, spending = _Worker.rollouts, _Worker.rollouts.spending
        outcomes, recorder = rollouts.play_batch(_Worker.job, seeds)
    spent, spending.expert_calls, spending.env_steps = (
        (spending.expert_calls, spending.env_steps),
        0,
        0,
    )
    return _Result(outcomes, recorder, *spent, rollouts.env_fault, [w.message for w in caught])


def _pickled_specs() -> dict[str, bytes]:
    """A function that calls `gym.make(id)` needs ids that were registered in this process."""
    import cloudpickle

    specs = {}
    for name, spec in gym.registry.items():
        if not str(spec.entry_point).startswith("gymnasium."):
            with suppress(Exception):  # It matters only if it is used, and then gym.make says so.
                specs[name] = cloudpickle.dumps(spec)
    return specs


def _register(specs: dict[str, bytes]) -> None:
    import cloudpickle

    # Making an env may import the module that registers it, which is no news to the user.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for name, pickled in specs.items():
        if name not in gym.registry:
            with suppress(Exception):
                gym.registry[name] = cloudpickle.loads(pickled)


def _pickled(value: Any) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(
            f"make_env, the novice, the expert and the scores must be picklable to reach worker "
            f"processes ({error}). Make them so, or use workers=1."
        ) from error


class Workers(ExitStack):
    """Processes that each call `make` for a `Rollouts` of their own."""

    def __init__(self, make: Callable[[], Any], count: int) -> None:
        super().__init__()
        self._setup, self._count = _pickled((make, _pickled_specs())), count
        self._pool = self.enter_context(process_pool(count))
        self._warned: set[str] = set()
        self.fault: str | None = None

    def play(
        self, job: Job, batches: Sequence[Sequence[int]], spending: Spending
    ) -> Iterator[tuple[Outcomes, Any]]:
        # A bounded queue, so that finished batches cannot pile up in memory.
        pending: deque[Future] = deque()
        job_bytes = _pickled(job)
        for batch in batches:
            pending.append(self._pool.submit(_work, self._setup, job_bytes, batch))
            if len(pending) > 4 * self._count:
                yield self._received(pending.popleft().result(), spending)
        while pending:
            yield self._received(pending.popleft().result(), spending)

    def _received(self, result: _Result, spending: Spending) -> tuple[Outcomes, Any]:
        spending.expert_calls += result.expert_calls
        spending.env_steps += result.env_steps
        self.fault = self.fault or result.fault
        for warning in result.warnings:
            if str(warning) not in self._warned:
                self._warned.add(str(warning))
                warnings.warn(warning, stacklevel=1)
        return result.outcomes, result.recorder
