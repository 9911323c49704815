"""SIGTERM and SIGINT as requests to drain."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_replaced: dict[signal.Signals, Any] = {}
_forking = threading.local()


@contextmanager
def handling_signals(stop: Callable[[bool], object]) -> Iterator[None]:
    """Calls `stop` at each signal, with whether one came before. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    came_before = False

    def handle(*_: object) -> None:
        nonlocal came_before
        hurry, came_before = came_before, True
        stop(hurry)

    for number in (signal.SIGTERM, signal.SIGINT):
        _replaced[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        _restore()


def _restore() -> None:
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, handler or signal.SIG_DFL)


def _block() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced))


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


# A process that a handler forks, as multiprocessing does, must still end at SIGTERM. One that came
# before the child had its old handlers back would be lost, so the signals wait until then.
os.register_at_fork(after_in_child=_restore)
os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_unblock)
