"""Threads that take tasks and run them."""

import asyncio
import logging
import threading
from collections.abc import Callable

from .. import _native
from .._attempt import Attempt
from .._waiting import wait

_STUCK_CHECK = 5.0
"""How often, in seconds, it looks for handlers that go on after they were told to stop."""


class Threads:
    """Up to `most` threads, started as they are needed.

    A thread that ends a task takes the next one without giving up the interpreter lock, so tiny
    tasks cost no switch between threads. Of the idle threads one is the lookout, which waits for a
    task. The others wait to be the lookout.
    """

    def __init__(self, source: _native.Worker, most: int, run: Callable[[Attempt], None]) -> None:
        self._source = source
        self._most = most
        self._run = run
        self._lookout = threading.Lock()
        self._counts = threading.Lock()
        self._idle = 0
        self._running: list[Attempt | None] = []

    async def take_tasks(self) -> None:
        """Starts the first thread. Until it is cancelled, it warns of handlers that are stuck."""
        with self._counts:
            self._add_thread()
        stopped: set[Attempt] = set()
        warned: set[Attempt] = set()
        while True:
            await asyncio.sleep(_STUCK_CHECK)
            earlier, stopped = stopped, {it for it in self._running if it and it.is_cancelled}
            for attempt in (stopped & earlier) - warned:
                logging.getLogger("tds.worker").warning(
                    "the handler of the task %r was told to stop, and keeps its thread: "
                    "have it check tds.current().is_cancelled, or use --processes",
                    attempt.facts()["id"],
                )
            warned = stopped & earlier

    def _add_thread(self) -> None:
        number = len(self._running)
        self._running.append(None)
        self._idle += 1
        # A handler that never returns must not keep the program from exiting.
        threading.Thread(
            target=self._work, args=[number], name=f"tds-{number}", daemon=True
        ).start()

    def _work(self, number: int) -> None:
        take, run, running = self._source.take, self._run, self._running
        while attempt := self._wait_for_task():
            while attempt:
                running[number] = attempt
                run(attempt)
                attempt = take()
            running[number] = None
            with self._counts:
                self._idle += 1

    def _wait_for_task(self) -> _native.Attempt | None:
        with self._lookout:
            while (attempt := self._source.take()) is None:
                if not wait(self._source.arrival()):
                    return None
        with self._counts:
            self._idle -= 1
            if self._idle == 0 and len(self._running) < self._most:
                try:
                    self._add_thread()
                except RuntimeError as error:
                    self._idle, self._most = 0, len(self._running)
                    logging.getLogger("tds.worker").error("fewer slots than asked for: %s", error)
        return attempt
