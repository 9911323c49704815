"""Child processes that run one task at a time, and are replaced when they die or must."""

import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from .._attempt import Attempt
from .._context import CANCEL_CHECK
from .._errors import Error
from .._handlers import fail
from .._outcomes import Retry
from .link import Link

_log = logging.getLogger("tds.worker")

_RESTART_PAUSE = 1.0
"""The seconds between tries, while a child cannot import the app."""
_EXIT_WAIT = 5.0
"""The seconds that idle children get to exit by themselves."""

# A child is not forked, because this process has threads, and the app may have open connections.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from tds._worker.child import main; main()"


class _Child:
    def __init__(self, target: str, pools: list[str]) -> None:
        (child_reads, writing), (reading, child_writes) = os.pipe(), os.pipe()
        self.link = Link(reading, writing)
        try:
            # In a session of its own, Ctrl-C does not reach it, and what it starts dies with it.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _CHILD, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=(child_reads, child_writes),
                start_new_session=True,
                env={
                    **os.environ,
                    "TDS_WORKER_LINK": f"{os.getpid()} {child_reads} {child_writes}",
                },
            )
        finally:
            os.close(child_reads)
            os.close(child_writes)
        self.link.send("load", target, pools, _log.getEffectiveLevel())

    def wait_until_ready(self) -> None:
        try:
            self.link.receive()
        except (EOFError, OSError):
            raise Error(f"a child process {self.end()} before it was ready") from None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def end(self, patience: float = CANCEL_CHECK) -> str:
        """Kills it and whatever it has started, unless it exits in time. Says how it ended."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait()
        if status >= 0:
            return f"exited with the status {status}"
        hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
        name = next((it.name for it in signal.Signals if it == -status), f"signal {-status}")
        return f"was killed by {name}{hint}"


class Processes:
    """No more threads may call `run` at once than there are children."""

    def __init__(self, target: str, pools: list[str], grace: float) -> None:
        self._target, self._pools, self._grace = target, pools, grace
        self._children: set[_Child] = set()
        self._idle: list[_Child] = []
        self._closing = threading.Event()
        self._spawning = threading.Lock()

    def start(self, count: int) -> None:
        for child in [self._spawn() for _ in range(count)]:
            child.wait_until_ready()
            self._idle.append(child)

    def run(self, attempt: Attempt) -> None:
        """Returns once there is a child for the next task, so that none waits here for one."""
        if self._closing.is_set():
            return
        child: _Child | None = self._idle.pop()
        # A child that died while it was idle is not the task's fault.
        if child and not child.is_alive():
            _log.warning("an idle child process %s", child.end())
            child = self._replace(child)
        if child and not self._supervise(child, attempt):
            child = self._replace(child)
        if child:
            self._idle.append(child)

    def close(self) -> None:
        with self._spawning:
            self._closing.set()
        idle, end = list(self._idle), time.monotonic() + _EXIT_WAIT
        for child in idle:
            child.link.close()
        for child in list(self._children):
            child.end(max(end - time.monotonic(), 0) if child in idle else 0)

    def _supervise(self, child: _Child, attempt: Attempt) -> bool:
        """Says whether the child can take another task."""
        kill_at = math.inf
        with suppress(EOFError, OSError):
            child.link.send("run", attempt.facts(), attempt.input)
            while time.monotonic() < kill_at:
                if child.link.reader.poll(CANCEL_CHECK):
                    method, arguments = child.link.receive()
                    try:
                        getattr(attempt, method)(*arguments)
                    except (Error, TypeError) as unfit_reply:
                        fail(attempt, unfit_reply)
                    if method in ("complete", "fail"):
                        return True
                # Its own children may keep the pipe open.
                elif not child.is_alive():
                    break
                if kill_at == math.inf and attempt.is_cancelled:
                    kill_at = time.monotonic() + self._grace
                    child.link.send("stop")
        fail(attempt, Retry(f"the process that ran the task {child.end()}"))
        return False

    def _spawn(self) -> _Child:
        with self._spawning:
            if self._closing.is_set():
                raise Error("the worker has ended")
            child = _Child(self._target, self._pools)
            self._children.add(child)
        return child

    def _replace(self, child: _Child) -> _Child | None:
        """`None` if the worker ends first."""
        while not self._closing.is_set():
            child.link.close()
            self._children.discard(child)
            try:
                child = self._spawn()
                child.wait_until_ready()
            except (Error, OSError) as error:
                if not self._closing.is_set():
                    _log.error("cannot replace a child process, and will try again: %s", error)
                self._closing.wait(_RESTART_PAUSE)
            else:
                return child
        return None
