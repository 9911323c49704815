"""Async handlers, each in an asyncio task of its own."""

import asyncio
import contextvars

from .. import _native
from .._attempt import Attempt
from .._context import CANCEL_CHECK
from .._handlers import Handler, Handlers
from .._waiting import wait_async

_STARTS_IN_A_TURN = 32
"""Handlers that never wait end in the loop's next turn. A few at a time stay in the CPU's cache."""


class Coroutines:
    """It cancels the asyncio task of an attempt that should stop."""

    def __init__(self, context: contextvars.Context) -> None:
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._running: dict[Attempt, asyncio.Task[None]] = {}
        self._cancelled: set[asyncio.Task[None]] = set()
        self._next_check: asyncio.TimerHandle | None = None

    async def take_tasks(self, source: _native.Worker, handlers: Handlers) -> None:
        """For an app with only async handlers, which then needs no thread."""
        take, find = source.take, handlers.find
        while await wait_async(source.arrival()):
            started = 0
            while attempt := take():
                if handler := find(attempt):
                    self._start(handler, attempt)
                started += 1
                if started % _STARTS_IN_A_TURN == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(0)

    def start_from_thread(self, handler: Handler, attempt: Attempt) -> None:
        self._loop.call_soon_threadsafe(self._start, handler, attempt)

    async def close(self) -> None:
        self._cancel_stopped()
        if self._next_check:
            self._next_check.cancel()
        if self._cancelled:
            await asyncio.wait(self._cancelled, timeout=CANCEL_CHECK)

    def _start(self, handler: Handler, attempt: Attempt) -> None:
        run, context = self._run(handler, attempt), self._context.copy()
        # The loop's own task factory might start it at once, before it is listed.
        self._running[attempt] = asyncio.Task(run, loop=self._loop, name="tds", context=context)
        if self._next_check is None:
            self._next_check = self._loop.call_later(CANCEL_CHECK, self._check)

    async def _run(self, handler: Handler, attempt: Attempt) -> None:
        try:
            await handler.arun(attempt)
        finally:
            self._running.pop(attempt, None)

    def _check(self) -> None:
        self._cancel_stopped()
        is_busy = bool(self._running)
        self._next_check = self._loop.call_later(CANCEL_CHECK, self._check) if is_busy else None

    def _cancel_stopped(self) -> None:
        for attempt in [attempt for attempt in self._running if attempt.is_cancelled]:
            task = self._running.pop(attempt)
            self._cancelled.add(task)
            task.add_done_callback(self._cancelled.discard)
            task.cancel()
