"""When a learner's slow work runs: inside `commit`, on a thread, or when the caller says."""

import _thread
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from coordination._checks import unknown_name
from coordination.rules import Job, Learner

_MODES = ("commit", "thread", "manual")


class SharedLock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock. A copy or a pickle of its owner gets a new one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedLock, ()


class Learning:
    """Runs one job at a time, outside the driver's `lock`, so that episodes go on meanwhile."""

    def __init__(self, mode: str, lock: SharedLock) -> None:
        if mode not in _MODES:
            raise ValueError(unknown_name("time to learn", mode, _MODES))
        self._mode, self._lock = mode, lock
        self._busy = threading.Lock()
        self._failure: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Learning, (self._mode, self._lock)

    def run(self, learner: Learner, adopt: Callable[[], None], now: bool) -> bool:
        """Begin what is due, if the mode allows. With `now`, see all of it done before returning.

        Args:
            adopt: Called whenever the learner may have changed its rule or its novice.

        Returns:
            Whether there was anything to learn.
        """
        adopt()
        if (self._mode == "manual" and not now) or not self._busy.acquire(blocking=now):
            return False
        with ExitStack() as busy:
            busy.callback(self._busy.release)
            failure, self._failure = self._failure, None
            if failure is not None:
                raise failure
            with self._lock:
                job = learner.due()
            if job is not None and self._mode == "thread" and not now:
                arguments = learner, job, adopt, busy.pop_all()
                threading.Thread(target=self._work_aside, args=arguments, daemon=True).start()
            else:
                self._work(learner, job, adopt)
        return job is not None

    def _work(self, learner: Learner, job: Job | None, adopt: Callable[[], None]) -> None:
        while job is not None:
            put_in_force = job()
            with self._lock:
                put_in_force()
                job = learner.due()
            adopt()

    def _work_aside(self, learner: Learner, job: Job, adopt: Any, busy: ExitStack) -> None:
        with busy:
            try:
                self._work(learner, job, adopt)
            except Exception as error:
                self._failure = error  # The next step raises it, as it would have without a thread.
