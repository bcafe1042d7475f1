"""What the program and the page share: the state that is shown, and the one open step."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from coordination._checks import check_positive

_LONGEST_POLL = 5.0
# A page that takes longer than this between two polls has been closed or reloaded.
_LONGEST_GAP = 3.0
# A command that has waited this long for the program is refused.
_LONGEST_STEP = 20.0
# On Windows, Ctrl-C does not interrupt a wait.
_SIGNAL_CHECK = 1.0


class ClosedError(RuntimeError):
    """A step was put to a page that is no longer served."""


class Refused(Exception):
    """A command that makes sense, but not now. The page shows the reason."""


@dataclass
class Turn:
    """One step, open to the person until it is answered or its time is up."""

    asks: bool
    timeout: float | None
    waited: float = 0.0
    answered: bool = False
    action: Any = None
    #: An order of the person's came first, so the step has not been taken.
    interrupted: bool = False


class Session:
    """The server's threads call `state`, `command` and `leave`; the program calls the rest.

    Attributes:
        order: "end", "discard" or "alone", until the program takes it. No step is open meanwhile.
    """

    def __init__(self, pace: float, real_time: bool) -> None:
        self.real_time = real_time
        self.order: dict[str, Any] | None = None
        self._pace = check_positive("pace", pace)
        self._changed = threading.Condition()
        self._version = self._turns = 0
        self._shown: dict[str, Any] = {}
        self._turn: Turn | None = None
        self._to_action: Callable[[list[Any]], Any] | None = None
        #: For each open page, the time by which it will have polled again.
        self._pages: dict[str, float] = {}
        #: In real time: the page on which keys are held with their action, and a short press.
        self._held: tuple[str, list[Any]] | None = None
        self._tapped: list[Any] | None = None
        self._clock_read = self._last_frame = time.monotonic()
        self._driving = self._was_watched = self._needs_page = self._closed = False
        self._paused = real_time  # So that the person can find the keys first.

    def show(self, **shown: Any) -> None:
        with self._changed:
            self._shown |= shown
            self._announce()

    def take_turn(
        self, asks: bool, timeout: float | None, to_action: Callable[[list[Any]], Any], **shown: Any
    ) -> Turn:
        """Show a step, and wait for an answer, an order, the time-out or the next frame."""
        with self._changed:
            self._turns += 1
            self._turn = turn = Turn(asks, timeout)
            self._to_action, self._clock_read = to_action, time.monotonic()
            if self.real_time:  # The frame rate includes the time that the program takes.
                turn.waited = self._clock_read - self._last_frame
            self.show(**shown)
            try:
                self._wait_out(turn)
            finally:
                self._turn = None
            if self._closed and not turn.answered:
                raise ClosedError("This WebExpert has been closed. Make a new one.")
            turn.interrupted = bool(self.order) and not turn.answered
        return turn

    def _wait_out(self, turn: Turn) -> None:
        while not (turn.answered or self._closed or self.order):
            left = self._seconds_allowed(turn) - turn.waited if self._is_ticking else math.inf
            if left <= 0:
                # A frame that comes a little late makes the next one come sooner.
                self._last_frame = self._clock_read - min(-left, 1 / self._pace)
                if values := self._hands_on:
                    self._answer(turn, values)
                self._tapped = None
                return
            self._changed.wait(min(left, _SIGNAL_CHECK))
            self._read_clock()

    def interrupt(self, **shown: Any) -> None:
        """Show something between two steps. Answers that were typed ahead are refused."""
        with self._changed:
            self._turns += 1
            self._last_frame = time.monotonic()
            self.show(**shown)

    def linger(self, seconds: float) -> None:
        """Leave what `interrupt` showed on the page until it has been there this long."""
        with self._changed:
            if self._is_watched:
                left = self._last_frame + seconds - time.monotonic()
                self._changed.wait_for(lambda: self._closed or self.order, left)
            self._last_frame, self._tapped = time.monotonic(), None

    def take_order(self) -> dict[str, Any] | None:
        with self._changed:
            order, self.order = self.order, None
            self._changed.notify_all()
            return order

    @property
    def seconds_between_episodes(self) -> float:
        return 1.0 if self.real_time else min(6 / self._pace, 2.0)

    def wait_for_page(self) -> None:
        with self._changed:
            self._needs_page = True
            while not (self._is_watched or self._closed):
                self._changed.wait(_SIGNAL_CHECK)

    def close(self, error: str | None = None) -> None:
        with self._changed:
            if not self._closed:
                self._closed = True
                self.show(error=error)
            # A page that is between two polls would otherwise find the server gone.
            while (left := max(self._pages.values(), default=0) - time.monotonic()) > 0:
                self._changed.wait(left)

    def state(self, page: str, seen: str) -> dict[str, Any]:
        """Waits a while for a version other than the one that `page` has `seen`."""
        with self._changed:
            self._read_clock()
            if not self._is_watched:
                self._changed.notify_all()
            self._was_watched = True
            self._pages[page] = time.monotonic() + _LONGEST_POLL + _LONGEST_GAP
            self._changed.wait_for(
                lambda: self._closed or str(self._version) != seen or page not in self._pages,
                _LONGEST_POLL,
            )
            if self._closed:
                self.leave(page)
            elif page in self._pages:
                self._pages[page] = time.monotonic() + _LONGEST_GAP
            self._read_clock()
            turn = None if self._closed or self._turn is None or self._turn.answered else self._turn
            counts_down = turn and self._waits_for_answer(turn) and not self._driving
            timeout = turn.timeout if turn and counts_down else None
            return self._shown | {
                "version": self._version,
                "turn": turn and self._turns,
                "turns": self._turns,
                "timeout": timeout,
                "seconds_left": timeout - turn.waited if turn and timeout else None,
                "pace": self._pace,
                "real_time": self.real_time,
                "paused": self._paused,
                "driving": self._driving,
                "holding": self._held is not None,
                "closed": self._closed,
            }

    def leave(self, page: str) -> None:
        """A page has been closed, so no key is held on it any more."""
        with self._changed:
            self._read_clock()
            self._pages.pop(page, None)
            if self._held and self._held[0] == page:
                self._held = None
            self._changed.notify_all()

    def command(self, page: str, command: Any) -> None:
        """Raises `Refused`, or ValueError for what is no command or no action."""
        with self._changed:
            self._read_clock()
            match command:
                case {"turn": int(number), "values": list() | None as values}:
                    self._answer(self._open_turn(number), values)
                case {"hold": list() | None as values, "press": bool(is_press)} if self.real_time:
                    return self._hold(page, values, is_press)
                case {"leave": True}:
                    return self.leave(page)
                case {"paused": bool(paused)}:
                    self._paused = paused
                case {"driving": bool(driving)}:
                    self._driving = driving
                case {"pace": pace}:
                    self._pace = check_positive("pace", pace)
                case {"end": int()} | {"discard": int()} | {"alone": bool()} if self._shown.get(
                    "takes_orders"
                ):
                    if not self._changed.wait_for(lambda: not self.order, _LONGEST_STEP):
                        raise Refused("the program is still busy with the last command")
                    self.order = command
                case _:
                    raise ValueError("This is not a command of the page.")
            self._announce()

    def _open_turn(self, number: int) -> Turn:
        """A quick person answers the next step before it is there, so this waits for it."""
        if number == self._turns + 1:
            self._changed.wait_for(lambda: self._closed or self._turns >= number, _LONGEST_STEP)
        turn = self._turn
        if number > self._turns:
            raise Refused("the next step is not there yet")
        if number < self._turns or turn is None or turn.answered or self._closed:
            raise Refused("that step is over")
        if not (turn.asks or self._driving or self._paused):
            raise Refused("the novice did not ask. Take over first")
        return turn

    def _answer(self, turn: Turn, values: list[Any] | None) -> None:
        assert self._to_action is not None
        turn.action = None if values is None else self._to_action(values)
        turn.answered = True

    def _hold(self, page: str, values: list[Any] | None, is_press: bool) -> None:
        if values is not None:
            if self._to_action is None:
                raise Refused("play has not begun")
            self._to_action(values)
            if is_press:
                self._tapped, self._paused = values, False
        self._held = None if values is None else (page, values)
        self._changed.notify_all()

    def _announce(self) -> None:
        self._version += 1
        self._changed.notify_all()

    @property
    def _is_watched(self) -> bool:
        return max(self._pages.values(), default=0) > time.monotonic()

    @property
    def _hands_on(self) -> list[Any] | None:
        """A press that was over before the next frame still acts once."""
        is_held = self._held and self._pages.get(self._held[0], 0) > time.monotonic()
        return self._tapped or (self._held[1] if self._held and is_held else None)

    @property
    def _is_ticking(self) -> bool:
        if self._paused or (self._needs_page and not self._is_watched):
            return False
        return not self._driving or self._hands_on is not None

    def _waits_for_answer(self, turn: Turn) -> bool:
        if self.real_time:
            return turn.asks and turn.timeout is not None and self._hands_on is None
        return turn.asks

    def _seconds_allowed(self, turn: Turn) -> float:
        if self._waits_for_answer(turn):
            return turn.timeout or math.inf
        return 1 / self._pace if self._was_watched else 0.0

    def _read_clock(self) -> None:
        now = time.monotonic()
        if self._turn is not None and self._is_ticking:
            self._turn.waited += now - self._clock_read
        self._clock_read = now
