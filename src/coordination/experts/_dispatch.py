"""Running calls to an expert side by side, each with a time limit."""

import asyncio
import inspect
import math
import os
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from coordination._checks import check_count, check_positive, unknown_name

Call = Callable[[], Any]

_ASYNC_CONCURRENCY = 16
_ERROR_MODES = ("raise", "ignore")

#: Inside a call: the `time.monotonic()` after which nobody waits for its answer.
DEADLINE: ContextVar[float] = ContextVar("deadline", default=math.inf)


class ExpertWarning(UserWarning):
    """The expert failed, and `on_expert_error="ignore"` left the step to the novice."""


class Dispatcher:
    """Gives the results of a list of calls in its order, however they arrive.

    Args:
        timeout: Seconds that a call may take from its own start. Waiting for its turn is free.
        max_concurrent: Calls under way at once. None is 16 for `async` calls, and 1 for blocking
            ones, which may not be thread-safe. A call that has timed out no longer counts.
        on_error: "raise", or "ignore" to warn and give None.
    """

    def __init__(
        self,
        timeout: float | None = None,
        max_concurrent: int | None = None,
        on_error: str = "raise",
    ) -> None:
        if timeout is not None:
            check_positive("expert_timeout", timeout)
        if max_concurrent is not None:
            check_count("max_concurrent_requests", max_concurrent)
        if on_error not in _ERROR_MODES:
            raise ValueError(unknown_name("on_expert_error", on_error, _ERROR_MODES))
        self.timeout = timeout
        self.max_concurrent = max_concurrent
        self.on_error = on_error
        self._warned_of: set[type] = set()

    def run(
        self,
        calls: Sequence[Call],
        is_async: bool = False,
        *,
        missing: Any = None,
        explain: Callable[[int, Exception], None] | None = None,
    ) -> list[Any]:
        """Each call's result, or `missing` for one that timed out or whose error is ignored.

        Args:
            is_async: The calls only make coroutines, so they need no threads.
            explain: May add to an error, given its call's position.
        """
        limit = self.max_concurrent or (_ASYNC_CONCURRENCY if is_async else 1)
        getters = dict(enumerate(calls))
        if is_async or self.timeout is not None or min(limit, len(calls)) > 1:
            finished = self._finish(calls, _on_loop if is_async else _on_thread, limit)
            getters = {index: finished[index].result for index in sorted(finished)}
        results = [missing] * len(calls)
        for index, get in getters.items():
            try:
                results[index] = resolved(get())
            except Exception as error:
                if explain is not None:
                    explain(index, error)
                self.fail(error)
        return results

    def fail(self, error: Exception) -> None:
        """Raise the expert's error, or warn of it."""
        if self.on_error == "raise":
            raise error
        if type(error) not in self._warned_of:
            self._warned_of.add(type(error))
            warnings.warn(
                f"The expert failed, so the novice acted. {type(error).__name__}: {error}\n"
                "Further errors of this type only count as unanswered requests.",
                ExpertWarning,
                stacklevel=1,
            )

    def _finish(
        self, calls: Sequence[Call], start: Callable[[Call], Future], limit: int
    ) -> dict[int, Future]:
        """The calls that ended in time, by position.

        After an error no call is started, but those under way may end: they are paid for.
        """
        waiting = list(enumerate(calls))[::-1]
        running: dict[Future, tuple[int, float]] = {}
        finished = {}
        try:
            while waiting or running:
                while waiting and len(running) < limit:
                    index, call = waiting.pop()
                    deadline = time.monotonic() + (self.timeout or math.inf)
                    context = copy_context()
                    context.run(DEADLINE.set, deadline)
                    running[context.run(start, call)] = index, deadline
                soonest = min(deadline for _, deadline in running.values())
                wait(running, seconds_until(soonest), FIRST_COMPLETED)
                for future, (index, deadline) in list(running.items()):
                    is_late = time.monotonic() >= deadline
                    # An expert may give up by itself just as its time runs out.
                    if future.done() and not (is_late and _timed_out(future)):
                        del running[future]
                        finished[index] = future
                        if self.on_error == "raise" and future.exception() is not None:
                            waiting.clear()
                    elif is_late:
                        del running[future]
                        future.cancel()
        finally:
            for future in running:
                future.cancel()
        return finished


def _timed_out(future: Future) -> bool:
    return isinstance(future.exception(), TimeoutError)


def seconds_until(deadline: float) -> float | None:
    """As the standard library's waits take it: None for no limit."""
    if deadline == math.inf:
        return None
    return min(max(deadline - time.monotonic(), 0.0), threading.TIMEOUT_MAX)


def is_async_function(function: Any) -> bool:
    """Also true of an object with an `async def __call__`."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def result_in_time(future: Future) -> Any:
    """The future's result, or None once the current call's deadline has passed."""
    done, _ = wait([future], seconds_until(DEADLINE.get()))
    return future.result() if done else None


def resolved(value: Any) -> Any:
    """The value, awaited if need be: `lambda x: client.ask(x)` does not look `async`."""
    if not inspect.isawaitable(value):
        return value
    future = _on_loop(lambda: value)
    try:
        return future.result()
    finally:
        future.cancel()


def _on_thread(call: Call) -> Future:
    """A daemon thread for each call. A pool's would be lost to a hung call, and joined at exit."""
    future: Future = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(resolved(call()))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), name="expert", daemon=True).start()
    return future


def _on_loop(call: Callable[[], Awaitable[Any]]) -> Future:
    """Cancelling the future cancels the coroutine."""
    future: Future = Future()

    async def work() -> None:
        # Even SystemExit goes to the caller: left to asyncio, it would stop the shared loop.
        try:
            finish = partial(future.set_result, await call())
        except BaseException as error:
            finish = partial(future.set_exception, error)
        if future.set_running_or_notify_cancel():
            finish()

    task = asyncio.run_coroutine_threadsafe(work(), _shared_loop())
    future.add_done_callback(lambda _: future.cancelled() and task.cancel())
    return future


class _DaemonThreads(ThreadPoolExecutor):
    """Serves `asyncio.to_thread` inside an expert, which could otherwise block the exit."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return _on_thread(partial(function, *args, **kwargs))


_loops: dict[int, asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()


def _shared_loop() -> asyncio.AbstractEventLoop:
    """The process's one loop for experts, on a thread of its own.

    The caller's loop, as in a notebook, is blocked while we wait. And an HTTP client only works
    on the loop that first used it, so the loop has to outlive each run.
    """
    with _loops_lock:
        if os.getpid() not in _loops:  # A forked child inherits the loop, but not its thread.
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.set_default_executor(_DaemonThreads())
            threading.Thread(target=loop.run_forever, name="expert loop", daemon=True).start()
        return _loops[os.getpid()]
