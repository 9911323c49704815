"""What `tds.current()` shows of a framework's task."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._attempt import running
from .._domain import chosen
from .._errors import Error
from .._outcomes import Hold
from .submitting import sendable


@dataclass(frozen=True, kw_only=True, slots=True)
class FrameworkAttempt:
    id: str
    domain: str
    pool: str
    task_type: str
    priority: str
    terms: Mapping[str, Any]
    headers: Mapping[str, Any]
    send: Callable[[dict[str, Any]], object] | None
    """Publishes a reply with these headers, and awaits its confirm. So tds has heard of a hold
    before it gets the task's retry. There is none if the task did not come through tds."""
    is_cancelled: bool = False

    def facts(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "uid": self.headers.get("tds-uid", self.id),
            "domain": self.domain,
            "pool": self.pool,
            "attempt": self.headers.get("tds-attempt", 1),
            "priority": self.priority,
            "task_type": self.task_type,
            "headers": dict(self.headers),
            "user": self.headers.get("tds-user"),
            "key": self.terms.get("key"),
            "cost": float(self.terms.get("cost", 1)),
            "is_at_most_once": self.terms.get("at_most_once", False),
        }

    def report_cost(self, units: float) -> None:
        _native.check_cost(units)
        self._report({"tds-cost": float(units)})

    def report_progress(self, text: str) -> None:
        raise Error("only a task of a tds.App can report progress: use the framework's own way")

    def save_checkpoint(self, checkpoint: bytes) -> None:
        raise Error("only a task of a tds.App can save checkpoints: pass the state to the retry")

    def hold(self, what: Hold, time: float) -> None:
        _native.check_hold(what)
        milliseconds = math.ceil(min(time * 1000, _native.MAX_DELAY_MS))
        self._report({"tds-hold": what, "tds-delay-ms": milliseconds})

    @contextmanager
    def current(self) -> Iterator[None]:
        attempt, domain = running.set(self), chosen.set(self.domain)
        try:
            yield
        finally:
            chosen.reset(domain)
            running.reset(attempt)

    def _report(self, headers: dict[str, Any]) -> None:
        if self.send:
            headers["tds-outcome"] = "heartbeat"
            if not self.terms.get("at_most_once"):
                headers["tds-at-most-once"] = False
            self.send(sendable(headers))
