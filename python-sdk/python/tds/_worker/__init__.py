"""Running an app's tasks."""

import asyncio
import contextvars
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

from .. import _native, _process
from .._app import App
from .._attempt import Attempt, running
from .._domain import chosen
from .._errors import Invalid
from .._handlers import Handlers
from .._options import Seconds
from .._waiting import wait_async
from .coroutines import Coroutines
from .processes import Processes
from .signals import handling_signals
from .target import load_app
from .threads import Threads

DEFAULT_SLOTS = 16


class Worker:
    """Takes tasks from an app's pools and runs them: sync ones on threads, async ones on its loop.

    `app` is an `App`, or `"module:name"` of one or of a function that returns one. `slots` tasks run
    at once. With `processes`, each runs in one of that many child processes instead, which import
    the app and so need it by name. `pools` picks some of the app's pools. At shutdown, running tasks
    get `drain_timeout` to finish. A handler that was told to stop gets `grace` to do so.
    """

    def __init__(
        self,
        app: App | str,
        *,
        slots: int | None = None,
        processes: int | None = None,
        group: str = "shared",
        pools: Iterable[str] | None = None,
        drain_timeout: Seconds = 25,
        grace: Seconds = 0.5,
    ) -> None:
        for name, count in (("slots", slots), ("processes", processes)):
            if count is not None and not 1 <= count <= 50_000:
                raise Invalid(f"{name} must be 1 to 50000, not {count}")
        if processes and not isinstance(app, str):
            raise Invalid('child processes import the app, so give it as "module:name"')
        self._target = app if isinstance(app, str) else ""
        self._in_processes = processes is not None
        # A process runs one task at a time, so that killing it harms no other.
        self._slots = min(filter(None, (slots, processes)), default=DEFAULT_SLOTS)
        self._grace = _native.seconds("grace", grace)
        app = load_app(app) if isinstance(app, str) else app
        self._handlers = app._registry.handlers([pools] if isinstance(pools, str) else pools)
        self._has_schedules = bool(app._schedules)
        self._source = _native.Worker(
            app._broker,
            self._handlers.pools,
            self._slots,
            group,
            timedelta(seconds=_native.seconds("drain_timeout", drain_timeout)),
            timedelta(seconds=self._grace),
        )

    def run(self) -> None:
        """Runs until `stop`, and drains. In the main thread, SIGTERM and SIGINT stop it too.

        It fails if the broker cannot be used at the start. After that it reconnects for ever.
        """
        # `asyncio.run` would end by waiting for handlers that refuse to stop.
        loop = asyncio.new_event_loop()
        try:
            with handling_signals(lambda hurry: self.stop(hurry=hurry)):
                loop.run_until_complete(self.arun())
        finally:
            loop.close()

    async def arun(self) -> None:
        """Like `run`, on the current loop, and leaves signals alone. Cancelling it hurries."""
        _process.prepare()
        if self._has_schedules:
            logging.getLogger("tds.worker").info(
                "the app's schedules tick once `python -m tds schedules MODULE:APP` has stored them"
            )
        async with AsyncExitStack() as stack:
            stack.callback(_process.flush_log)
            if self._in_processes:
                processes = Processes(self._target, self._handlers.pools, self._grace)
                stack.push_async_callback(asyncio.to_thread, processes.close)
                await asyncio.to_thread(processes.start, self._slots)
                taking = Threads(self._source, self._slots, processes.run).take_tasks()
            else:
                context = _handlers_context()
                coroutines = Coroutines(context)
                stack.push_async_callback(coroutines.close)
                if self._handlers.are_all_async:
                    taking = coroutines.take_tasks(self._source, self._handlers)
                else:
                    run = _Dispatch(self._handlers, coroutines, context).run
                    taking = Threads(self._source, self._slots, run).take_tasks()
            taker = asyncio.create_task(taking)
            # It ends by itself only if it breaks, and the worker must not go on without it.
            taker.add_done_callback(lambda _: self.stop())
            stack.push_async_callback(_cancel, taker)
            await self._serve()

    def stop(self, *, hurry: bool = False) -> None:
        """Begins the drain, from any thread. With `hurry`, running tasks are stopped at once."""
        self._source.stop(hurry)

    async def _serve(self) -> None:
        end = self._source.run()
        try:
            await wait_async(end)
        except asyncio.CancelledError:
            self.stop(hurry=True)
            await wait_async(end)
            raise


class _Dispatch:
    """Runs a sync task on the thread that took it, and hands an async one to the loop."""

    def __init__(
        self, handlers: Handlers, coroutines: Coroutines, context: contextvars.Context
    ) -> None:
        self._find, self._coroutines, self._context = handlers.find, coroutines, context

    def run(self, attempt: Attempt) -> None:
        if handler := self._find(attempt):
            if handler.is_async:
                self._coroutines.start_from_thread(handler, attempt)
            else:
                self._context.copy().run(handler.run, attempt)


def _handlers_context() -> contextvars.Context:
    """Each attempt gets a copy of the program's context variables, less those of tds."""
    context = contextvars.copy_context()
    context.run(chosen.set, None)
    context.run(running.set, None)
    return context


async def _cancel(task: "asyncio.Task[None]") -> None:
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
