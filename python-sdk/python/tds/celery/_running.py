"""Gives a running task its domain and `tds.current()`, in whichever process or thread runs it."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from .._domain import current_domain
from .._frameworks.attempt import FrameworkAttempt
from . import _broker
from ._call import call_in, terms_of

REPLY_ADDRESS = "tds_reply_address"
"""A property of a task from tds. Unlike a header, it is not copied into a retry."""


def enter_task(task: Any, **_: Any) -> None:
    request = task.request
    headers = request.headers or {}
    call = call_in(headers)
    named = headers.get("tds-domain") or call.get("domain") or headers.get("domain")
    address = (request.properties or {}).get(REPLY_ADDRESS)
    attempt = FrameworkAttempt(
        id=request.id,
        domain=str(named or current_domain()),
        pool=call.get("pool", ""),
        task_type=task.name,
        priority=call.get("priority_word", "default"),
        terms=terms_of(call, task),
        headers=headers,
        send=partial(_reply, task.app, *address) if address else None,
    )
    request.tds_scope = ExitStack()
    request.tds_scope.enter_context(attempt.current())


def leave_task(task: Any, **_: Any) -> None:
    if scope := vars(task.request).pop("tds_scope", None):
        scope.close()


def _reply(app: Any, queue: str, ticket: str, headers: dict[str, Any]) -> None:
    options = {"routing_key": queue, "correlation_id": ticket, "headers": headers}
    _broker.publish(app, app.connection_for_read(), b"", delivery_mode=2, **options)
