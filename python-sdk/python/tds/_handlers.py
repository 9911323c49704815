"""An app's handlers, the choice of one for a task, and one attempt from its call to its end."""

import inspect
import logging
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CoroutineType
from typing import Any

from . import _native
from ._attempt import Attempt, running
from ._errors import Invalid
from ._outcomes import Fail, Failure, Reply, Retry
from ._tracing import join_trace

_log = logging.getLogger("tds.worker")


@dataclass(frozen=True, slots=True)
class Handler:
    is_async: bool
    call: Callable[[bytes], Any]
    """Takes the input, and gives the output or, if `is_async`, a coroutine."""
    complete: Callable[[Attempt, Any], None]
    """Ends the attempt with the output."""

    def run(self, attempt: Attempt, catch: type[BaseException] = BaseException) -> None:
        """Runs a sync handler. It needs a `contextvars.Context` of its own."""
        running.set(attempt)
        try:
            join_trace(attempt)
            output = self.call(attempt.input)
            # A decorator can hide that a function is async.
            if type(output) is CoroutineType:
                import asyncio

                output = asyncio.run(output)
            self.complete(attempt, output)
        except catch as error:
            fail(attempt, error)

    async def arun(self, attempt: Attempt, catch: type[BaseException] = BaseException) -> None:
        """Runs an async handler. It needs an asyncio task of its own."""
        running.set(attempt)
        try:
            join_trace(attempt)
            self.complete(attempt, await self.call(attempt.input))
        except catch as error:
            fail(attempt, error)


def raw_handler(function: Callable[[bytes], Any]) -> Handler:
    return Handler(inspect.iscoroutinefunction(function), function, _complete_raw)


def _complete_raw(attempt: Attempt, output: object) -> None:
    match output:
        case None:
            attempt.complete(b"", None)
        case bytes() | bytearray() | memoryview():
            attempt.complete(bytes(output), None)
        case str():
            attempt.complete(output.encode(), None)
        case Reply(body, content_type, content_encoding, output_type, headers):
            attempt.complete(body, content_type, content_encoding, output_type, headers)
        case _:
            kind = type(output).__qualname__
            raise Fail(f"a raw handler returns bytes, str, tds.Reply or None, and not {kind}")


class Registry:
    """Handlers are made late, because annotations may name what their module defines later."""

    def __init__(self) -> None:
        self._makers: dict[str, dict[str | None, Callable[[], Handler]]] = {}

    def add(self, pool: str, task_type: str | None, make: Callable[[], Handler]) -> None:
        """The type `""` stands for tasks with none, and `None` for those that no other takes."""
        _native.check_pool(pool)
        makers = self._makers.setdefault(pool, {})
        if task_type in makers:
            which = "for raw tasks of any type" if task_type is None else f"named {task_type!r}"
            raise Invalid(f"the pool {pool} has two handlers {which}: give one another name=")
        makers[task_type] = make

    def handlers(self, pools: Iterable[str] | None = None) -> "Handlers":
        chosen = list(self._makers if pools is None else pools)
        for pool in chosen:
            if pool not in self._makers:
                known = ", ".join(self._makers) or "none"
                raise Invalid(f"the app has no task in the pool {pool!r}; its pools are: {known}")
        if not chosen:
            raise Invalid("the app has no tasks: import the modules that define them")
        return Handlers(
            {pool: {name: make() for name, make in self._makers[pool].items()} for pool in chosen}
        )


class Handlers:
    def __init__(self, by_pool: dict[str, dict[str | None, Handler]]) -> None:
        self._by_pool = by_pool
        self.pools = list(by_pool)
        self.are_all_async = all(
            handler.is_async for handlers in by_pool.values() for handler in handlers.values()
        )

    def find(self, attempt: Attempt) -> Handler | None:
        """If there is none, it ends the attempt."""
        handlers, task_type = self._by_pool[attempt.pool], attempt.task_type or ""
        if handler := handlers.get(task_type) or handlers.get(None):
            return handler
        # A sender need not name the only kind of task that a pool has.
        if not task_type and len(handlers) == 1:
            return next(iter(handlers.values()))
        which = f"of type {task_type!r}" if task_type else "with no type"
        # It is retried, because in a rolling upgrade another worker may know it.
        reason = (
            f"this worker has no handler for tasks {which} in the pool {attempt.pool}; "
            f"the types that it knows are {list(handlers)}"
        )
        fail(attempt, Retry(reason))
        return None


def fail(attempt: Attempt, error: BaseException) -> None:
    """Ends the attempt as `error` asks, and logs it."""
    failure = error if isinstance(error, Failure) else Retry()
    if failure.hold and failure.delay is not None:
        attempt.hold(failure.hold, failure.delay)
    if failure.kind == "defer":
        attempt.fail("defer", "deferred", failure.delay)
        return
    # A handler's own reason needs no traceback, unless another exception led to it.
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    traced = cause if failure is error else error
    headline = summary(error)
    attempt.fail(failure.kind, _with_traceback(headline, traced), failure.delay)
    if not attempt.is_cancelled:
        facts = attempt.facts()
        _log.warning(
            "attempt %d of the task %r (pool %s, domain %r) failed: %s",
            facts.get("attempt", 1),
            facts["id"],
            attempt.pool,
            attempt.domain,
            headline,
            exc_info=traced,
        )


def summary(error: BaseException) -> str:
    # The traceback module copes with an exception whose `__str__` fails.
    text = str(traceback.TracebackException(type(error), error, None, compact=True))
    if isinstance(error, Failure):
        return text or f"the handler raised tds.{type(error).__name__}"
    return f"{type(error).__qualname__}: {text}" if text else type(error).__qualname__


def _with_traceback(headline: str, error: BaseException | None) -> str:
    """tds keeps only the start of a long reason, and a traceback matters most at its end."""
    head = headline.encode(errors="backslashreplace")
    if error is None:
        return head.decode()
    head = head[: _native.MAX_ERROR // 4] + b"\n"
    trace = traceback.TracebackException.from_exception(error)
    # A long message would otherwise push out the frames that come before it.
    lines = [line[:500].rstrip("\n") for line in trace.format()]
    tail = "\n".join(lines).encode(errors="backslashreplace")
    room = _native.MAX_ERROR - len(head)
    return (head + (tail if len(tail) <= room else b"..." + tail[3 - room :])).decode(
        errors="ignore"
    )
