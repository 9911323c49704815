"""For an application's tests. `DevServer` runs a real tds, and `Attempt` needs no broker.

attempt = tds.testing.Attempt(domain="acme", attempt=2)
assert attempt.run(count_words, "a b") == 2
"""

import asyncio
import inspect
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._attempt import running
from ._dev_server import DevServer
from ._domain import chosen
from ._local_attempt import LocalAttempt
from ._options import Priority
from ._outcomes import Failure, Hold
from ._task import Task

P = ParamSpec("P")
R = TypeVar("R")

__all__ = ["Attempt", "DevServer"]


class Attempt:
    """What `tds.current()` gives the handler, and what the handler reported to it."""

    def __init__(
        self,
        *,
        id: str | None = None,
        domain: str = "test",
        attempt: int = 1,
        priority: Priority = "default",
        headers: dict[str, Any] | None = None,
        user: str | None = None,
        key: str | None = None,
        cost: float = 1.0,
        at_most_once: bool = False,
        checkpoint: bytes | None = None,
    ) -> None:
        _native.check_domain(domain)
        uid = uuid.uuid4().hex
        facts = {
            "id": id or uid,
            "uid": uid,
            "domain": domain,
            "pool": "test",
            "attempt": attempt,
            "priority": priority,
            "headers": headers or {},
            "user": user,
            "key": key,
            "cost": cost,
            "is_at_most_once": at_most_once,
            "checkpoint": checkpoint,
        }
        self._attempt = LocalAttempt(facts, b"")

    def run(self, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs a sync or async task. Its arguments and output go through JSON and their checks.

        Whatever the handler raises comes out as it is, `tds.Retry`, `tds.Defer` and `tds.Fail` too.
        """
        with self.active():
            output = self._call(task, args, kwargs)
            return _sent_back(task, asyncio.run(output) if inspect.iscoroutine(output) else output)

    async def arun(self, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """The asyncio twin of `run`."""
        with self.active():
            output = self._call(task, args, kwargs)
            return _sent_back(task, await output if inspect.iscoroutine(output) else output)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes it `tds.current()` in a `with` block, for a raw handler or a helper function."""
        attempt_token, domain_token = running.set(self._attempt), chosen.set(None)
        try:
            yield
        except Failure as failure:
            if failure.hold and failure.delay is not None:
                self._attempt.hold(failure.hold, failure.delay)
            raise
        finally:
            running.reset(attempt_token)
            chosen.reset(domain_token)

    def cancel(self) -> None:
        """Makes `tds.current().is_cancelled` true."""
        self._attempt.was_cancelled = True

    @property
    def reported_cost(self) -> float | None:
        """What the handler last gave to `report_cost`."""
        return self._attempt.reported_cost

    @property
    def reported_progress(self) -> str | None:
        """What the handler last gave to `report_progress`."""
        return self._attempt.reported_progress

    @property
    def saved_checkpoint(self) -> bytes | None:
        """What the handler last gave to `save_checkpoint`."""
        return self._attempt.saved_checkpoint

    @property
    def holds(self) -> list[tuple[Hold, float]]:
        """Each hold that the handler asked for, with its seconds."""
        return self._attempt.holds

    def _call(self, task: Task[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        sent = task._template.options
        self._attempt.facts().update(
            pool=task.pool, task_type=sent["task_type"], content_type=sent["content_type"]
        )
        signature = task._signature()
        return signature.call(signature.write_arguments(args, kwargs))


def _sent_back(task: Task[..., R], output: object) -> R:
    signature = task._signature()
    read: R = signature.read_output(signature.write_output(output))
    return read
