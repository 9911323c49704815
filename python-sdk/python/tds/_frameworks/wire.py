"""The little of AMQP that a worker needs, so that each framework's own library can provide it.

That way tds reaches the broker with the framework's own settings for TLS, login and failover.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

log = logging.getLogger("tds.frameworks")

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 3.0
# A new pool takes a moment to get its queues, which is not worth a warning.
_QUIET_FAILURES = 4
_CLOSE_TIMEOUT = 10.0


@dataclass(frozen=True, slots=True)
class Received:
    consumer: str
    tag: int
    correlation_id: str
    reply_to: str
    headers: Mapping[str, Any]
    body: bytes | str
    native: Any = None
    """The message as the library made it."""


@dataclass(frozen=True, slots=True)
class Confirmed:
    number: int
    """Counts a wire's publishes from 1."""
    covers_earlier: bool
    is_stored: bool


class Wire(Protocol):
    """One channel on a connection of its own. Only `wake` may be called from a second thread."""

    def declare(self, queue: str, arguments: dict[str, Any]) -> None: ...

    def subscribe(self, exchange: str, key: str) -> str:
        """Consumes copies of what the exchange gets, which need no `ack`. Names the consumer."""

    def consume(self, queue: str, prefetch: int, priority: int) -> str:
        """Names the consumer. `poll` raises if the broker cancels it."""

    def cancel(self, consumer: str) -> None: ...

    def publish(self, exchange: str, key: str, body: bytes, **properties: Any) -> None:
        """Returns once the message is written. Its confirm comes from `poll`."""

    def ack(self, tag: int) -> None: ...

    def requeue(self, tag: int) -> None: ...

    def poll(self, timeout: float) -> list[Received | Confirmed]:
        """Returns early when there is news, or on `wake`."""

    def wake(self) -> None: ...

    def close(self) -> None: ...


class WireThread:
    """Keeps a wire open on a thread of its own, so that it stays alive whatever the framework does."""

    def __init__(self, connect: Callable[[], Wire], purpose: str) -> None:
        self._connect = connect
        self._purpose = purpose
        self._wire: Wire | None = None
        self._failures = 0
        self._closing = threading.Event()

    def close(self) -> None:
        self._closing.set()
        self._wake()
        self._thread.join(_CLOSE_TIMEOUT)

    def _serve(self, wire: Wire) -> None:
        """Runs until `_closing` is set, or it wants a new wire. It calls `_note_success` once it is at work."""
        raise NotImplementedError

    def _note_success(self) -> None:
        if self._failures >= _QUIET_FAILURES:
            log.warning("tds can %s again", self._purpose)
        self._failures = 0

    def _wake(self) -> None:
        if wire := self._wire:
            # The thread itself learns of a broken connection.
            with suppress(Exception):
                wire.wake()

    def _start(self) -> None:
        """Each wire gets a new thread, which ends what libraries keep for a thread and cannot mend."""
        thread = threading.Thread(target=self._run, name=f"tds: {self._purpose}", daemon=True)
        thread.start()
        self._thread = thread

    def _run(self) -> None:
        try:
            self._wire = self._connect()
            self._serve(self._wire)
        except Exception as error:  # noqa: BLE001
            self._failures += 1
            level = logging.WARNING if self._failures == _QUIET_FAILURES else logging.DEBUG
            log.log(level, "tds cannot %s, and keeps trying: %r", self._purpose, error)
        wire, self._wire = self._wire, None
        if wire:
            with suppress(Exception):
                wire.close()
        if not self._closing.wait(min(_FIRST_PAUSE * self._failures, _LONGEST_PAUSE)):
            # No thread starts while the interpreter exits.
            with suppress(RuntimeError):
                self._start()
