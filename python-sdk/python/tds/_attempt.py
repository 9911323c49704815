"""What the code that runs a handler needs of an attempt, wherever the attempt comes from."""

from contextvars import ContextVar
from typing import Any, Protocol

from ._outcomes import FailureKind, Hold


class Running(Protocol):
    """What `tds.current()` and `tds.current_domain()` need of an attempt."""

    @property
    def domain(self) -> str: ...
    @property
    def is_cancelled(self) -> bool: ...
    def facts(self) -> dict[str, Any]:
        """The fields of `tds.Context`."""
        ...

    def report_cost(self, units: float) -> None: ...
    def report_progress(self, text: str) -> None: ...
    def save_checkpoint(self, checkpoint: bytes) -> None: ...
    def hold(self, what: Hold, time: float) -> None: ...


class Attempt(Running, Protocol):
    """An attempt from the broker, in a child process, or in a test."""

    @property
    def input(self) -> bytes: ...
    @property
    def pool(self) -> str: ...
    @property
    def task_type(self) -> str | None: ...
    @property
    def has_traceparent(self) -> bool: ...
    def complete(
        self,
        body: bytes,
        content_type: str | None,
        content_encoding: str | None = None,
        output_type: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None: ...
    def fail(self, kind: FailureKind, reason: str, delay: float | None) -> None: ...


running: ContextVar[Running | None] = ContextVar("tds_attempt", default=None)
"""The attempt whose handler is running."""
