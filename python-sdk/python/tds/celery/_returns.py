# mypy: allow-untyped-calls
"""Fails a task that tds gave back, as a worker would have."""

import json
from contextlib import suppress
from typing import Any

from celery import signals, states
from celery.app.task import Context
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.worker import state
from celery.worker.strategy import proto1_to_proto2
from kombu.exceptions import KombuError
from kombu.serialization import prepare_accept_content
from kombu.transport.pyamqp import Message

from .._domain import DEFAULT_DOMAIN, domain
from .._frameworks.returns import Returned
from .._frameworks.wire import log
from ._call import call_in

REVOKED = "revoked"
"""The status of a note that lists revoked tasks, and comes before tds returns them."""


def fail(app: Any, returned: Returned) -> None:
    if returned.status == REVOKED:
        state.revoked.update(json.loads(returned.message.body))
        return
    app.set_current()
    request = _request(app, returned)
    task = app.tasks.get(request.get("task"))
    backend = (task or app).backend
    is_kept = not isinstance(backend, DisabledBackend | RPCBackend)
    stored = backend.get_state(returned.id) if is_kept else states.PENDING
    is_revoked = stored == states.REVOKED or returned.id in state.revoked
    # A worker that has a revoked task ends it by itself, and lets it finish if it is running.
    is_with_worker = is_revoked and app.conf.worker_enable_remote_control
    if returned.has_started and (stored in states.READY_STATES or is_with_worker):
        return
    is_stored = not request.ignore_result or bool(task and task.store_errors_even_if_ignored)
    with domain(returned.domain or DEFAULT_DOMAIN):
        if is_revoked or returned.status == "expired":
            reason = "revoked" if is_revoked else "expired"
            backend.mark_as_revoked(returned.id, reason, request=request, store_result=is_stored)
            expired = not is_revoked
            facts = {"request": request, "terminated": False, "signum": None, "expired": expired}
            signal = signals.task_revoked
        else:
            error = returned.error
            log.warning("the task %r did not complete: %s", returned.id, error)
            backend.mark_as_failure(returned.id, error, request=request, store_result=is_stored)
            facts = {"task_id": returned.id, "exception": error, "traceback": None, "einfo": None}
            facts |= {"args": request.args, "kwargs": request.kwargs}
            signal = signals.task_failure
        if task:
            signal.send(sender=task, **facts)


def _request(app: Any, returned: Returned) -> Any:
    message = Message(
        returned.message.native, accept=prepare_accept_content(app.conf.accept_content)
    )
    fields = dict(message.headers)
    # Even a task that cannot be read gets its result.
    with suppress(KombuError, TypeError, ValueError, AttributeError):
        payload = message.decode()
        if "task" not in fields:
            payload, fields, *_ = proto1_to_proto2(message, payload)
        args, kwargs, canvas = payload
        fields |= {"args": args, "kwargs": kwargs, **canvas}
    reply_to = call_in(message.headers).get("reply_to")
    return Context(
        fields, id=returned.id, correlation_id=returned.id, reply_to=reply_to, delivery_info={}
    )
