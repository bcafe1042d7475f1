"""Running jobs in this process, in worker processes or on a Dask cluster."""

import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from threadpoolctl import threadpool_limits

from coordination._parallel import process_pool
from coordination.benchmark._sources import is_installed
from coordination.benchmark._store import package_versions

_CONNECT_SECONDS = 10
_MOST_SENT_TO_CLUSTER = 256
_MOST_NOTES = 5
# SB3 draws from global generators, so jobs on the threads of one Dask worker must take turns.
_ONE_JOB_A_PROCESS = threading.Lock()


class Stage(IntEnum):
    """Of the jobs that are ready, those of earlier stages start first."""

    REFERENCE = 0
    TRAINING = 1
    METHODS = 2
    EXTRAS = 3


class Failure(NamedTuple):
    message: str
    details: str = ""


@dataclass(eq=False)
class Job:
    """`prepare` and `save` run in the caller, which alone touches the run folder.

    `prepare` returns the work as a function without arguments. Within a stage, jobs of a lower
    `turn` start first.
    """

    task: str
    label: str
    stage: Stage
    artifacts: int
    needs: list["Job"]
    prepare: Callable[[], Callable[[], Any]]
    save: Callable[[Any], None]
    turn: int = 0


@contextmanager
def noting_warnings(notes: list[str]) -> Iterator[None]:
    """Add to `notes` the warnings of this library and of the user's code, for the report."""
    with warnings.catch_warnings(record=True, action="default") as caught:
        # A rule is chosen for every cost, and the report shows how each does against the baselines.
        warnings.filterwarnings("ignore", "The chosen rule is no better")
        if threading.current_thread().name.startswith("Dask"):  # Its own threads draw from it.
            warnings.filterwarnings("ignore", ".* drew from Python's global random generator")
        yield
    found = []
    for warning in caught:
        bears_on_result = issubclass(warning.category, UserWarning | RuntimeWarning)
        if bears_on_result and not is_installed(Path(warning.filename)):
            found.append(str(warning.message))
    notes += list(dict.fromkeys(found))[:_MOST_NOTES]


def _work(packed: bytes, versions: dict[str, str]) -> Any:
    """Every job starts from a pickle and has one thread, so it cannot tell where it runs."""
    try:
        for name, found in package_versions().items():
            if found != versions[name]:
                return Failure(f"A worker has {name} {found}. Install {versions[name]}, as here.")
        from coordination.training import one_torch_thread

        with (
            _ONE_JOB_A_PROCESS,
            one_torch_thread(),
            threadpool_limits(1),
            redirect_stdout(sys.stderr),
        ):
            return cloudpickle.loads(packed)()
    except Exception as error:
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        return Failure(f"{kind}{error}", traceback.format_exc())


class _InThisProcess(Executor):
    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise RuntimeError("A scheduler needs Dask. Install the 'dask' extra.") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address} ({error}). Start one with 'dask scheduler', "
            "and give the address that it prints."
        ) from error
    try:
        yield client.get_executor(pure=False)
    finally:
        client.close()


def _executor(workers: int, scheduler: str | None) -> AbstractContextManager[Executor]:
    if scheduler is not None:
        return _cluster(scheduler)
    return process_pool(workers) if workers > 1 else nullcontext(_InThisProcess())


class JobQueue:
    """Runs each job whose needs succeeded. `ended` hears of every job, with its failure if any."""

    def __init__(self, jobs: list[Job], ended: Callable[[Job, Failure | None], None]) -> None:
        self._waiting = sorted(jobs, key=lambda job: (job.stage, job.turn))
        self._ended, self._versions = ended, package_versions()
        self._done: set[Job] = set()
        self._suspects: set[Job] = set()
        self.units_made = 0

    def run(self, workers: int, scheduler: str | None) -> None:
        slots = workers if scheduler is None else _MOST_SENT_TO_CLUSTER
        while self._waiting:
            running: dict[Future, Job] = {}
            try:
                with _executor(workers, scheduler) as executor:
                    while self._waiting or running:
                        self._start(executor, running, slots)
                        for future in wait(running, return_when=FIRST_COMPLETED).done:
                            self._finish(running[future], _result(future))
                            del running[future]
            except BrokenExecutor:
                self._blame(list(running.values()))

    def _start(self, executor: Executor, running: dict[Future, Job], slots: int) -> None:
        for job in [job for job in self._waiting if self._done.issuperset(job.needs)]:
            if len(running) >= (1 if self._suspects & {job, *running.values()} else slots):
                return
            running[executor.submit(_work, cloudpickle.dumps(job.prepare()), self._versions)] = job
            self._waiting.remove(job)

    def _finish(self, job: Job, result: Any) -> None:
        if isinstance(result, Failure):
            self._ended(job, result)
            self._drop_dependants(job)
            return
        job.save(result)
        self._done.add(job)
        self.units_made += job.artifacts
        self._ended(job, None)

    def _drop_dependants(self, job: Job) -> None:
        while dependant := next((each for each in self._waiting if job in each.needs), None):
            self._waiting.remove(dependant)
            self._ended(dependant, None)
            self._drop_dependants(dependant)

    def _blame(self, jobs: list[Job]) -> None:
        """A dead process breaks the whole pool. Its jobs run again alone, to find the cause."""
        for job in jobs:
            if job in self._suspects:
                self._finish(job, Failure("Its worker process died twice. It may lack memory."))
            else:
                self._suspects.add(job)
                self._waiting.insert(0, job)


def _result(future: Future) -> Any:
    try:
        return future.result()
    except BrokenExecutor:
        raise
    except CancelledError as error:
        raise ConnectionError("The scheduler went away. Run again to resume.") from error
    except Exception as error:  # Such as a job that killed one Dask worker after another.
        return Failure(f"{type(error).__name__}: {error}")
