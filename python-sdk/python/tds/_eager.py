"""Eager mode: each task runs once, inside the call that submits it."""

import asyncio
import contextvars
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, NoReturn

from ._client import Call, domain_of
from ._domain import chosen
from ._errors import Closed
from ._handlers import Handler, Registry
from ._local_attempt import LocalAttempt
from ._native import Template
from ._results import Result, TaskFailed

_IN_CONTEXT = ("priority", "task_type", "content_type", "content_encoding", "key", "cost", "id")


class Finished:
    """A task that has run. It stands in for a native handle, receipt or delivery."""

    def __init__(self, attempt: LocalAttempt) -> None:
        self.id: str = attempt.facts()["id"]
        self.uid: str = attempt.facts()["uid"]
        reply = asdict(attempt.reply) if attempt.reply else {}
        self.result = Result(
            id=self.id,
            uid=self.uid,
            domain=attempt.domain,
            pool=attempt.pool,
            status="completed" if reply else "failed",
            attempt=1,
            error=attempt.reason,
            **{name: value for name, value in reply.items() if value is not None},
        )

    def output(self) -> bytes | None:
        return self.result.body if self.result.is_completed else None

    def facts(self) -> dict[str, Any]:
        return asdict(self.result)

    def ack(self) -> None:
        pass


class Eager:
    """It is also the source of the app's stream."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._stream: deque[Finished] = deque()

    def run(self, call: Call, template: Template, body: bytes) -> Finished:
        attempt, handler, context = self._begin(template, body)
        if handler and handler.is_async:
            # This thread may be running a loop already.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(context.run, asyncio.run, handler.arun(attempt, Exception)).result()
        elif handler:
            context.run(handler.run, attempt, Exception)
        return self._end(call, attempt)

    async def arun(self, call: Call, template: Template, body: bytes) -> Finished:
        attempt, handler, context = self._begin(template, body)
        if handler and handler.is_async:
            await asyncio.create_task(handler.arun(attempt, Exception), context=context)
        elif handler:
            await asyncio.to_thread(context.run, handler.run, attempt, Exception)
        return self._end(call, attempt)

    def take(self) -> Finished | None:
        return self._stream.popleft() if self._stream else None

    def arrival(self) -> NoReturn:
        raise Closed("in eager mode the stream ends with the results that it has")

    def close(self) -> None:
        pass

    def _begin(
        self, template: Template, body: bytes
    ) -> tuple[LocalAttempt, Handler | None, contextvars.Context]:
        options = {name: value for name, value in template.options.items() if value is not None}
        uid, headers = uuid.uuid4().hex, dict(options.get("headers", {}))
        if "traceparent" in options:
            headers["traceparent"] = options["traceparent"]
        facts = {
            "id": uid,
            "uid": uid,
            "domain": domain_of(template),
            "pool": template.pool,
            "headers": headers,
            "is_at_most_once": options.get("at_most_once", False),
            **{name: options[name] for name in _IN_CONTEXT if name in options},
        }
        attempt, context = LocalAttempt(facts, body), contextvars.copy_context()
        context.run(chosen.set, None)
        return attempt, self._registry.handlers([template.pool]).find(attempt), context

    def _end(self, call: Call, attempt: LocalAttempt) -> Finished:
        finished = Finished(attempt)
        if call == "submit_for_stream":
            self._stream.append(finished)
        # With no handle and no dead letter, a test would never learn of it.
        elif call == "send" and not finished.result.is_completed:
            raise TaskFailed(finished.result)
        return finished
