"""The headers with which a framework's task goes to tds."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from .returns import returns_queue

TERMS = ("key", "cost", "at_most_once")
"""The options of tds that a call may give. Its retries keep them."""

LONGEST_DELAY = _native.MAX_DELAY_MS / 1000 - 86400
"""A task that is due later than this many seconds stays with its framework. A day is for clocks."""

_FIRST_START = 5.0
_LOOK_EVERY = 0.2


def terms_in(options: Mapping[str, Any]) -> dict[str, Any]:
    terms = {name: options[name] for name in TERMS if options.get(name) is not None}
    # An id from a database is as good a key as any.
    if type(terms.get("key")) is int:
        terms["key"] = str(terms["key"])
    return terms


def task_headers(framework: str, pool: str, **options: Any) -> dict[str, Any]:
    """Raises `tds.Invalid` for an option that tds would reject."""
    headers = _native.task_headers(**options, reports_start=options.get("at_most_once") or None)
    if options.get("at_most_once"):
        # The frameworks publish a message again if its confirm is lost.
        headers["x-tds-send-id"] = os.urandom(16).hex()
    return sendable(headers) | {"tds-return-to": returns_queue(framework, pool)}


def await_exchange(publish: Callable[[], object], error_class: Callable[[str], Exception]) -> None:
    """A dispatcher that starts for the first time takes a moment to declare `tds.tasks`."""
    end = time.monotonic() + _FIRST_START
    while True:
        try:
            publish()
            return
        except Exception as error:
            if "no exchange 'tds.tasks'" not in str(error):
                raise
            if time.monotonic() > end:
                advice = "this virtual host has no exchange tds.tasks: run `tds serve` on it once"
                raise error_class(advice) from error
        time.sleep(_LOOK_EVERY)


def sendable(headers: Mapping[str, Any]) -> dict[str, Any]:
    """pika cannot write a float, and tds reads a number from text too."""
    return {name: repr(it) if isinstance(it, float) else it for name, it in headers.items()}
