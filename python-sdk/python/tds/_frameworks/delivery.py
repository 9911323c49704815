"""One attempt at a task, from when a framework's worker gets it until that has replied."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from .wire import Received

REPORTED = "the worker reports: "
"""Starts the error of a task whose framework has dealt with the failure itself."""

_LONGEST_ERROR = 1000
_DEFAULT_HEARTBEAT_MS = 30_000


class _State(Enum):
    WAITING = auto()
    CLAIMED = auto()
    OVER = auto()


@dataclass(frozen=True, slots=True)
class Reply:
    delivery: "Delivery"
    headers: dict[str, Any] | None
    """With none, the delivery goes back as if its worker had died."""
    is_final: bool = True


class Delivery:
    """Any thread may call it. The first ending wins."""

    def __init__(
        self, message: Received, post: Callable[[Reply], None], may_start: Callable[[], bool]
    ) -> None:
        self.message = message
        self.is_repeatable = False
        """The worker knows that the task may run twice, whatever its sender assumed."""
        self.is_held_back = False
        """The framework waits with it on purpose, so another worker would not start it sooner."""
        self.is_lost = False
        """Its connection is gone, so the broker has given it back to tds."""
        self._post = post
        self._may_start = may_start
        self._state = _State.WAITING
        # A signal handler may end a task.
        self._lock = threading.RLock()
        self._start_is_written = threading.Event()
        self._began: float | None = None
        self._beat_every = message.headers.get("tds-heartbeat-ms", _DEFAULT_HEARTBEAT_MS) / 1000
        self.next_beat = time.monotonic() + self._beat_every

    @property
    def is_waiting(self) -> bool:
        return self._state is _State.WAITING

    def claim(self, *, reports_start: bool) -> bool:
        """Says whether the task may start. With `reports_start`, tds is told before that."""
        with self._lock:
            if not self.is_waiting:
                return self._state is _State.CLAIMED
            if not self._may_start():
                self.hand_back()
                return False
            self._state = _State.CLAIMED
            if not reports_start:
                return True
            self._post(Reply(self, self._headers("heartbeat"), is_final=False))
        self._start_is_written.wait()
        if self.is_lost:
            self._end("unstarted")
        return not self.is_lost

    def begin(self, at: float) -> None:
        """Its run time counts from this monotonic time."""
        self._began = at

    def complete(self) -> None:
        self._end("completed")

    def fail(self, reason: str, *, is_reported: bool) -> None:
        """Unless the framework has reported the failure, it does so when tds returns the task."""
        text = (REPORTED if is_reported else "") + reason[:_LONGEST_ERROR]
        self._end("failed", {"tds-error": text.encode(errors="replace").decode()})

    def defer(self) -> None:
        self._end("defer")

    def interrupt(self) -> None:
        """Leaves it to tds whether the task runs again, as if this worker had died."""
        if self._finish():
            self._post(Reply(self, None))

    def hand_back(self, *, even_if_claimed: bool = False) -> None:
        with self._lock:
            if self.is_waiting or even_if_claimed:
                self._end("unstarted")

    def withdraw(self) -> bool:
        """Keeps it from starting, if that is still possible. tds needs no reply then."""
        with self._lock:
            return self.is_waiting and self._finish()

    def lose(self) -> None:
        self.is_lost = True
        self.withdraw()
        self._start_is_written.set()

    def note_written(self) -> None:
        if not self.is_waiting:
            self._start_is_written.set()

    def beat(self, now: float) -> None:
        """Shows that it is alive. One that has waited all this time may find a free worker."""
        with self._lock:
            self.next_beat = now + self._beat_every
            if self.is_waiting and not self.is_held_back:
                self.hand_back()
            elif self._state is not _State.OVER:
                self._post(Reply(self, self._headers("heartbeat"), is_final=False))

    def _finish(self) -> bool:
        with self._lock:
            state, self._state = self._state, _State.OVER
        return state is not _State.OVER

    def _end(self, outcome: str, more: dict[str, Any] | None = None) -> None:
        if self._finish():
            self._post(Reply(self, self._headers(outcome) | (more or {})))

    def _headers(self, outcome: str) -> dict[str, Any]:
        run_time = 0 if self._began is None else max(0, time.monotonic() - self._began)
        headers: dict[str, Any] = {"tds-outcome": outcome, "tds-run-us": int(run_time * 1e6)}
        if self.is_repeatable:
            headers["tds-at-most-once"] = False
        return headers
