"""What a handler knows about its task."""

import time
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._attempt import Running, running
from ._errors import Error, Invalid
from ._options import Priority, Seconds
from ._outcomes import Hold

CANCEL_CHECK = 0.05
"""How often, in seconds, something that waits for a handler looks whether it should stop."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Context:
    """Everything about an attempt but its input."""

    id: str
    """The id that the client gave the task, else its uid."""
    uid: str
    """Unique to the task and the same on every attempt: the key for making a handler idempotent."""
    domain: str
    pool: str
    attempt: int = 1
    """From 1. It rises with every start."""
    priority: Priority = "default"
    task_type: str | None = None
    content_type: str | None = None
    content_encoding: str | None = None
    headers: dict[str, Any] = field(default_factory=dict)
    user: str | None = None
    """The RabbitMQ user that submitted it, if the client had the broker check that."""
    key: str | None = None
    cost: float = 1.0
    """The units that the client expects an attempt to use."""
    is_at_most_once: bool = False
    checkpoint: bytes | None = field(default=None, repr=False)
    """The last checkpoint that an earlier attempt saved."""
    _attempt: Running = field(repr=False)

    @property
    def traceparent(self) -> str | None:
        """The client's W3C trace context."""
        value = self.headers.get("traceparent")
        return value if isinstance(value, str) else None

    @property
    def is_cancelled(self) -> bool:
        """Whether the handler should stop. What it returns after that is ignored.

        The task was cancelled or timed out, the drain timeout passed, or the broker was lost.
        """
        return self._attempt.is_cancelled

    def wait_cancelled(self, timeout: Seconds | None = None) -> bool:
        """Sleeps until `is_cancelled` or the timeout, and returns `is_cancelled`."""
        patience = float("inf") if timeout is None else _native.seconds("timeout", timeout)
        end = time.monotonic() + patience
        while not self.is_cancelled and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, CANCEL_CHECK))
        return self.is_cancelled

    def report_cost(self, units: float) -> None:
        """Says how many units this attempt has used in all. The last report counts."""
        self._attempt.report_cost(units)

    def report_progress(self, text: object) -> None:
        """Says how far the task has come, in up to 256 bytes that `tds task show` prints.

        Call it as often as you like: the newest is sent, at most twice a second.
        """
        self._attempt.report_progress(str(text).encode(errors="backslashreplace").decode())

    def save_checkpoint(self, checkpoint: bytes | str) -> None:
        """Saves up to 32 KiB for the next attempt. An empty checkpoint removes the last.

        It is sent as progress is, and with a retry. So after a worker's death, the next attempt
        may get one that is a moment older.
        """
        if not isinstance(checkpoint, (bytes, bytearray, memoryview, str)):
            kind = type(checkpoint).__qualname__
            raise Invalid(f"a checkpoint is bytes or text, and not {kind}: try json.dumps")
        as_bytes = checkpoint.encode() if isinstance(checkpoint, str) else bytes(checkpoint)
        self._attempt.save_checkpoint(as_bytes)

    def hold(self, what: Hold, time: Seconds) -> None:
        """Has tds start nothing more of this task's key, domain or pool for `time`."""
        self._attempt.hold(what, _native.seconds("a hold's time", time))


def current() -> Context:
    """The attempt whose handler is running."""
    attempt = running.get()
    if attempt is None:
        raise Error(
            "tds.current() works only in a running task: in a test, use tds.testing.Attempt; "
            "in a thread that the handler starts, pass it the context"
        )
    return Context(**attempt.facts(), _attempt=attempt)
