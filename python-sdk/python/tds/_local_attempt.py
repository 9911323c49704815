"""An attempt that no broker knows of: in a test, in eager mode, or in a child process."""

from typing import Any

from . import _native
from ._outcomes import FailureKind, Hold, Reply


class LocalAttempt:
    """It keeps what the handler reports. `facts` are fields of `tds.Context`."""

    def __init__(self, facts: dict[str, Any], body: bytes) -> None:
        self._facts = facts
        self.input = body
        self.domain: str = facts["domain"]
        self.pool: str = facts["pool"]
        self.task_type: str | None = facts.get("task_type")
        self.has_traceparent = "traceparent" in facts.get("headers", ())
        self.was_cancelled = False
        self.reported_cost: float | None = None
        self.reported_progress: str | None = None
        self.saved_checkpoint: bytes | None = None
        self.holds: list[tuple[Hold, float]] = []
        self.reply: Reply | None = None
        self.reason = ""

    @property
    def is_cancelled(self) -> bool:
        return self.was_cancelled

    def facts(self) -> dict[str, Any]:
        return self._facts

    def report_cost(self, units: float) -> None:
        _native.check_cost(units)
        self.reported_cost = float(units)

    def report_progress(self, text: str) -> None:
        self.reported_progress = text

    def save_checkpoint(self, checkpoint: bytes) -> None:
        _native.check_checkpoint(checkpoint)
        self.saved_checkpoint = checkpoint

    def hold(self, what: Hold, time: float) -> None:
        _native.check_hold(what)
        self.holds.append((what, time))

    def complete(
        self,
        body: bytes,
        content_type: str | None,
        content_encoding: str | None = None,
        output_type: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        self.reply = Reply(body, content_type, content_encoding, output_type, headers)

    def fail(self, kind: FailureKind, reason: str, delay: float | None) -> None:
        self.reason = reason
