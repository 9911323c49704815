"""What each process that uses tds does once: pass on the native log, and tidy up at exit."""

import atexit
import logging
import os
import threading
from contextlib import suppress
from weakref import WeakSet

from . import _native
from ._errors import Error
from ._waiting import wait_in_background

_EXIT_WAIT = 3.0
"""The seconds that an exit gives the broker to confirm, and then each client to close."""

clients: WeakSet[_native.Client] = WeakSet()
_prepared: int | None = None


def prepare() -> None:
    """Call it before each use of the broker, since the process may have forked meanwhile."""
    global _prepared
    if _prepared != os.getpid():
        _prepared = os.getpid()
        # No thread can start once the interpreter is exiting.
        with suppress(RuntimeError):
            threading.Thread(target=_keep_logging, name="tds-log", daemon=True).start()


def flush_log() -> None:
    for logger, level, text in _native.take_log():
        logging.getLogger(logger).log(level, text)


def _keep_logging() -> None:
    # Under gevent this is a greenlet, which lives on in a forked child and must end there.
    with suppress(Error):
        while True:
            wait_in_background(_native.log_arrival())
            flush_log()


@atexit.register
def _finish() -> None:
    if _prepared != os.getpid():
        return
    # Only a call whose caller was interrupted or cancelled, or is a daemon thread, is still on.
    try:
        _native.sends_ended().block(_EXIT_WAIT)
    finally:
        flush_log()
        if tasks := _native.unconfirmed_tasks():
            logging.getLogger("tds.client").warning(
                "exiting before the broker confirmed %d task(s), which may never run", tasks
            )
    _native.begin_exit()
    for closing in [client.close() for client in clients]:
        if closing:
            closing.block(_EXIT_WAIT)
