"""A worker's child process: it imports the app, and runs one task after another."""

import asyncio
import contextvars
import faulthandler
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from .. import _native
from .._handlers import Handler
from .._local_attempt import LocalAttempt
from .._outcomes import FailureKind, Hold
from .link import Link
from .logs import configure_logging
from .signals import handling_signals
from .target import load_app


class _Attempt(LocalAttempt):
    """It passes each report to the parent at once, so that a crash does not lose it."""

    def __init__(self, link: Link, facts: dict[str, Any], body: bytes) -> None:
        super().__init__(facts, body)
        self._link = link
        # The handler's own threads may use its context, also after its end.
        self._lock = threading.RLock()
        self._is_over = False

    @property
    def is_cancelled(self) -> bool:
        with self._lock:
            # While a task runs, the only message that can come is `stop`.
            if not (self._is_over or self.was_cancelled):
                self.was_cancelled = self._link.reader.poll()
        return self.was_cancelled

    def report_cost(self, units: float) -> None:
        super().report_cost(units)
        self._tell("report_cost", self.reported_cost)

    def report_progress(self, text: str) -> None:
        self._tell("report_progress", text)

    def save_checkpoint(self, checkpoint: bytes) -> None:
        super().save_checkpoint(checkpoint)
        self._tell("save_checkpoint", checkpoint)

    def hold(self, what: Hold, time: float) -> None:
        super().hold(what, time)
        self._tell("hold", what, time)

    def complete(
        self,
        body: bytes,
        content_type: str | None,
        content_encoding: str | None = None,
        output_type: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        self._tell("complete", body, content_type, content_encoding, output_type, headers)

    def fail(self, kind: FailureKind, reason: str, delay: float | None) -> None:
        self._tell("fail", kind, reason, delay)

    def _tell(self, method: str, *arguments: object) -> None:
        with self._lock:
            if not self._is_over:
                is_last = method in ("complete", "fail")
                if is_last:
                    self.was_cancelled = self.is_cancelled
                self._link.send(method, *arguments)
                self._is_over = is_last


async def _run_until_stopped(handler: Handler, attempt: _Attempt, link: Link) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(handler.arun(attempt))

    def stop() -> None:
        loop.remove_reader(link.reader)
        task.cancel()

    loop.add_reader(link.reader, stop)
    try:
        await task
    finally:
        loop.remove_reader(link.reader)


def main() -> None:
    parent, reading, writing = map(int, os.environ.pop("TDS_WORKER_LINK").split())
    _native.die_with_parent(parent)
    faulthandler.enable()
    os.set_inheritable(reading, False)
    os.set_inheritable(writing, False)
    link = Link(reading, writing)
    # A service manager may signal every process, and the parent decides when this one ends.
    with handling_signals(lambda _: None), asyncio.Runner() as runner:
        _, (target, pools, log_level) = link.receive()
        handlers = load_app(target)._registry.handlers(pools)
        configure_logging(log_level)
        link.send("ready")
        with suppress(EOFError):
            while True:
                word, values = link.receive()
                # A `stop` is left over from the last task.
                attempt = _Attempt(link, *values) if word == "run" else None
                handler = handlers.find(attempt) if attempt else None
                if attempt and handler and handler.is_async:
                    runner.run(_run_until_stopped(handler, attempt, link))
                elif attempt and handler:
                    contextvars.copy_context().run(handler.run, attempt)
                # What it printed must not be lost if a later task gets it killed.
                sys.stdout.flush()
