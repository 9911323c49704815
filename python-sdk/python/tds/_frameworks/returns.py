"""The tasks that tds gives back because they did not complete, so that their framework can fail them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .delivery import REPORTED
from .wire import Received, Wire, WireThread, log

RETURNS_ARGUMENTS: dict[str, Any] = {
    "x-queue-type": "quorum",
    "x-delivery-limit": -1,
    # So a producer reads it only while no worker does.
    "x-single-active-consumer": True,
}

_PREFETCH = 64
_POLL_EVERY = 1.0
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0
_MOST_TRIES = 100
# While nothing at all can be recorded, the store is at fault. These take about a day.
_MOST_TRIES_IN_OUTAGE = 3000


def returns_queue(framework: str, pool: str) -> str:
    return f"tds.results.{framework}.{pool}"


class NotCompleted(Error):
    """tds refused, cancelled or purged the task, or lost the worker that ran it."""

    @property
    def status(self) -> str:
        """It is part of the text, since that is all that some stores of results keep."""
        return str(self).partition(":")[0]


class ForAWorker(Exception):
    """This producer does not know the task, so only a worker can fail it."""


@dataclass(frozen=True, slots=True)
class Returned:
    message: Received
    id: str
    domain: str | None
    status: str
    error: NotCompleted
    has_started: bool


class ReturnsReader(WireThread):
    def __init__(
        self,
        connect: Callable[[], Wire],
        framework: str,
        fail: Callable[[Returned], None],
        *,
        is_worker: bool,
    ) -> None:
        super().__init__(connect, "read the tasks that did not complete")
        self._framework = framework
        self._fail = fail
        self._priority = int(is_worker)
        self._pools: set[str] = set()
        self._store_works = True
        self._pause = _FIRST_PAUSE
        self._start()

    def add(self, pool: str) -> None:
        if pool not in self._pools:
            self._pools.add(pool)
            self._wake()

    def _serve(self, wire: Wire) -> None:
        """What could not be recorded goes back to its queue when the wire closes."""
        pools: dict[str, str] = {}
        had_trouble = False
        while not self._closing.is_set():
            for pool in self._pools.difference(pools.values()):
                queue = returns_queue(self._framework, pool)
                wire.declare(queue, RETURNS_ARGUMENTS)
                pools[wire.consume(queue, _PREFETCH, self._priority)] = pool
            events = [it for it in wire.poll(_POLL_EVERY) if isinstance(it, Received)]
            for event in events:
                had_trouble |= not self._handle(wire, event, pools[event.consumer])
            self._note_success()
            # Most likely the store of results is away, and this thread's connection to it is broken.
            if had_trouble and not events:
                self._closing.wait(self._pause)
                if not self._store_works:
                    self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                return

    def _handle(self, wire: Wire, message: Received, pool: str) -> bool:
        try:
            if returned := _read(message, pool):
                self._fail(returned)
                self._store_works, self._pause = True, _FIRST_PAUSE
        except ForAWorker:
            return False
        except Exception:  # noqa: BLE001
            most = _MOST_TRIES if self._store_works else _MOST_TRIES_IN_OUTAGE
            is_last = message.headers.get("x-delivery-count", 0) >= most
            self._store_works = False
            task, sequel = message.correlation_id, "giving up" if is_last else "trying again"
            log.exception("cannot record that the task %r did not complete; %s", task, sequel)
            if is_last:
                wire.ack(message.tag)
            return False
        wire.ack(message.tag)
        return True


def _read(message: Received, pool: str) -> Returned | None:
    """None if there is nothing to record."""
    headers = message.headers
    status, error = str(headers.get("tds-status")), str(headers.get("tds-error", ""))
    # A client of another pool could name this queue too.
    if headers.get("tds-pool") != pool or status == "completed" or error.startswith(REPORTED):
        return None
    return Returned(
        message=message,
        id=message.correlation_id,
        domain=headers.get("tds-domain") or None,
        status=status,
        error=NotCompleted(f"{status}: {error}"),
        has_started=bool(headers.get("tds-attempt")),
    )
