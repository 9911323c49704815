"""Waiting for the native module from a thread, an asyncio task or a greenlet."""

import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from . import _native
from ._errors import Timeout
from ._options import Seconds

if TYPE_CHECKING:
    from ._native import Pending

T = TypeVar("T")

_A_CENTURY = 100 * 365 * 86400
_SIGNAL_CHECK = 0.05
"""Python handles Ctrl-C only between the main thread's native calls, so those are this short."""


def wait(pending: "Pending[T]", timeout: Seconds | None = None) -> T:
    """Blocks this thread or greenlet until the answer is there."""
    patience = _patience(timeout)
    if _is_under_gevent():
        # The timer of a finite wait is what keeps gevent's loop running meanwhile.
        is_ready = _wait_in_greenlet(pending, min(patience, _A_CENTURY))
    else:
        is_ready = _wait_in_thread(pending, patience)
    if not is_ready:
        raise _timeout(patience)
    return pending.answer()


def wait_in_background(pending: "Pending[object]") -> None:
    """Like `wait`, and `gevent.wait()` does not wait for it."""
    (_wait_in_greenlet if _is_under_gevent() else _wait_in_thread)(pending, math.inf)


async def wait_async(pending: "Pending[T]", timeout: Seconds | None = None) -> T:
    """Suspends this asyncio task until the answer is there."""
    import asyncio

    loop, patience = asyncio.get_running_loop(), _patience(timeout)
    bell = _bell_of(loop, lambda bell: loop.add_reader(bell.fileno, bell.wake_waiters))
    token, end = next(_tokens), loop.time() + patience
    while not pending.poll(bell.native, token):
        if loop.time() >= end:
            raise _timeout(patience)
        woken = loop.create_future()

        def wake(woken: "asyncio.Future[None]" = woken) -> None:
            if not woken.done():
                woken.set_result(None)

        bell.waiters[token] = wake
        timer = None if timeout is None else loop.call_at(end, wake)
        try:
            await woken
        finally:
            del bell.waiters[token]
            if timer:
                timer.cancel()
    return pending.answer()


def _patience(timeout: Seconds | None) -> float:
    if timeout is None or timeout == math.inf:
        return math.inf
    # What is left until a deadline may be negative.
    is_past = isinstance(timeout, int | float) and timeout < 0
    return 0 if is_past else _native.seconds("timeout", timeout)


def _timeout(patience: float) -> Timeout:
    return Timeout(f"no result came within {patience:g} s")


def _wait_in_thread(pending: "Pending[Any]", patience: float) -> bool:
    if threading.get_ident() != threading.main_thread().ident:
        return pending.block(patience)
    end = time.monotonic() + patience
    while not pending.block(min(end - time.monotonic(), _SIGNAL_CHECK)):
        if time.monotonic() >= end:
            return False
    return True


def _is_under_gevent() -> bool:
    if "gevent" not in sys.modules:
        return False
    import gevent.monkey

    is_patched = gevent.monkey.is_module_patched("socket")
    return is_patched or isinstance(gevent.getcurrent(), gevent.Greenlet)


def _wait_in_greenlet(pending: "Pending[Any]", patience: float) -> bool:
    import gevent.event

    def watch(bell: _Bell) -> None:
        def ring() -> None:
            if not bell.wake_waiters():
                readable.stop()

        readable: Any = hub.loop.io(bell.fileno, 1, ref=False)
        readable.start(ring)

    hub = gevent.get_hub()
    bell, token, woken = _bell_of(hub, watch), next(_tokens), gevent.event.Event()
    end = time.monotonic() + patience
    bell.waiters[token] = woken.set
    try:
        while not pending.poll(bell.native, token):
            left = end - time.monotonic()
            if left <= 0:
                return False
            woken.wait(None if left == math.inf else left)
            woken.clear()
    finally:
        del bell.waiters[token]
    return True


class _Bell:
    """Wakes the waiters of one event loop, through one socket however many they are."""

    def __init__(self) -> None:
        self.native = _native.Bell()
        self.fileno = self.native.fileno()
        self.process = os.getpid()
        self.waiters: dict[int, Callable[[], object]] = {}

    def wake_waiters(self) -> bool:
        """Says whether the bell is this process's own."""
        tokens = self.native.collect()
        for token in tokens or ():
            if wake := self.waiters.get(token):
                wake()
        return tokens is not None


_tokens = itertools.count()
_bells: WeakKeyDictionary[object, _Bell] = WeakKeyDictionary()


def _bell_of(loop: object, watch: Callable[[_Bell], object]) -> _Bell:
    bell = _bells.get(loop)
    if bell is None or bell.process != os.getpid():
        bell = _bells[loop] = _Bell()
        watch(bell)
    return bell
