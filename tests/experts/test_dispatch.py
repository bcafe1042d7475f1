import asyncio
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from expert_calls import run
from hypothesis import given
from hypothesis import strategies as st

from coordination import CachedExpert, ExpertWarning

LONG = 20  # Only ever waited for by a test that fails.
both_kinds = pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])


def of_kind(function, is_async):
    """The blocking function itself, or a coroutine function that waits for it."""
    return partial(asyncio.to_thread, function) if is_async else function


@both_kinds
@given(order=st.permutations(range(6)))
def test_results_keep_their_order_however_they_arrive(is_async, order):
    may_end = [threading.Event() for _ in range(7)]
    may_end[0].set()

    def call(index):
        assert may_end[order[index]].wait(LONG)
        may_end[order[index] + 1].set()
        return index

    calls = [of_kind(partial(call, index), is_async) for index in range(6)]
    assert run(calls, is_async, max_concurrent=6) == list(range(6))


@pytest.mark.parametrize(
    ("is_async", "given", "limit"),
    [(False, None, 1), (False, 4, 4), (True, None, 16), (True, 2, 2)],
)
def test_the_limit_is_reached_and_never_passed(is_async, given, limit):
    together, seats = threading.Barrier(limit), threading.Semaphore(limit)

    def call():
        seated = seats.acquire(blocking=False)
        together.wait(LONG)
        time.sleep(0.01)
        seats.release()
        return seated

    calls = [of_kind(call, is_async)] * (3 * limit)
    assert run(calls, is_async, max_concurrent=given) == [True] * (3 * limit)


def test_a_plain_expert_runs_on_the_callers_thread():
    assert run([threading.get_ident]) == [threading.get_ident()]


@both_kinds
def test_a_hung_call_blocks_nothing_and_its_late_answer_is_dropped(is_async):
    release, ended = threading.Event(), threading.Event()

    def hung():
        release.wait(LONG)
        ended.set()
        return "late"

    def after_the_late_one():
        release.set()
        ended.wait(LONG)
        return "third"

    in_turn = partial(run, timeout=0.4, max_concurrent=1)
    calls = [of_kind(each, is_async) for each in (hung, lambda: "second", after_the_late_one)]
    assert in_turn(calls[:2], is_async) == [None, "second"]
    assert in_turn(calls[2:], is_async) == ["third"]


class Awaitable:
    def __init__(self, coroutine):
        self.__coroutine = coroutine

    def __await__(self):
        return self.__coroutine.__await__()


async def hands_on(function):
    return function()


@pytest.mark.parametrize(
    ("disguise", "is_async"),
    [
        (lambda slow: slow(), True),
        (lambda slow: slow(), False),
        (lambda slow: Awaitable(slow()), False),
        (hands_on, True),
        (lambda slow: time.sleep(0.1) or slow(), False),
        (lambda slow: CachedExpert(lambda _: slow())(0), False),
    ],
    ids=["coroutine", "lambda", "awaitable", "returned by a coroutine", "made late", "cached"],
)
def test_any_awaitable_that_times_out_is_cancelled(disguise, is_async):
    cancelled = threading.Event()

    async def slow():
        try:
            await asyncio.sleep(LONG)
        finally:
            cancelled.set()

    assert run([partial(disguise, slow)], is_async, timeout=0.05) == [None]
    assert cancelled.wait(LONG / 2)


def test_hung_calls_do_not_block_the_exit():
    script = """
import asyncio, threading
from expert_calls import run
hang = threading.Event().wait
print(run([hang], timeout=0.05), run([lambda: asyncio.to_thread(hang)], True, timeout=0.05))
"""
    command, folder = [sys.executable, "-c", script], Path(__file__).parents[1]
    done = subprocess.run(command, capture_output=True, timeout=120, cwd=folder)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"[None] [None]", b"")


def test_one_loop_serves_every_run_also_from_inside_another_loop():
    async def which_loop():
        return asyncio.get_running_loop()

    async def notebook_cell():
        return run([which_loop], is_async=True)[0]

    hidden = run([lambda: which_loop()])[0]
    assert asyncio.run(notebook_cell()) is asyncio.run(notebook_cell()) is hidden
    assert hidden.is_running()


@both_kinds
def test_the_first_error_in_order_is_raised_once_the_calls_under_way_have_ended(is_async):
    failed, started = threading.Event(), []

    def first():
        failed.wait(LONG)
        time.sleep(0.05)
        raise KeyError("first")

    def second():
        failed.set()
        raise OSError("second")

    calls = [of_kind(each, is_async) for each in (first, second, lambda: started.append(1))]
    with pytest.raises(KeyError, match="first"):
        run(calls, is_async, max_concurrent=2)
    assert started == []


@both_kinds
def test_ignored_errors_are_no_answer_with_one_warning_for_each_type(is_async):
    calls = [of_kind(each, is_async) for each in (lambda: 1 / 0, lambda: 2, lambda: 3 / 0)]
    with pytest.warns(ExpertWarning, match="ZeroDivisionError") as caught:
        assert run(calls, is_async, on_error="ignore") == [None, 2, None]
    assert len(caught) == 1


@both_kinds
@pytest.mark.parametrize("timeout", [None, LONG])
@pytest.mark.parametrize(
    ("failure", "is_ignored"),
    [
        (SystemExit(1), True),
        (asyncio.CancelledError(), True),
        (GeneratorExit(), True),
        (TimeoutError(), True),
        (BaseExceptionGroup("", [SystemExit(), OSError()]), True),
        (KeyboardInterrupt(), False),
        (BaseExceptionGroup("", [OSError(), BaseExceptionGroup("", [KeyboardInterrupt()])]), False),
    ],
    ids=repr,
)
def test_every_failure_but_ctrl_c_can_be_ignored(is_async, timeout, failure, is_ignored):
    def failing():
        raise failure

    calls = [partial(hands_on, each) if is_async else each for each in (failing, lambda: 1)]
    with pytest.raises(type(failure)):
        run(calls, is_async, timeout=timeout)
    with pytest.warns(ExpertWarning) if is_ignored else pytest.raises(type(failure)):
        assert run(calls, is_async, timeout=timeout, on_error="ignore") == [None, 1]


def test_an_exit_in_a_task_of_the_experts_own_leaves_the_loop_running():
    async def spawning():
        await asyncio.create_task(hands_on(sys.exit))

    with pytest.warns(ExpertWarning, match="SystemExit"):
        assert run([spawning], True, timeout=LONG, on_error="ignore") == [None]
    assert run([partial(hands_on, lambda: 1)], True, timeout=LONG) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "expert_timeout must be"),
        ({"max_concurrent": 0.5}, "max_concurrent_requests must be"),
        ({"on_error": "ignored"}, "Did you mean 'ignore'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run([], **options)
