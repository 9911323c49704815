"""Shares a Celery app's workers fairly between tenants. docs/celery.md is the guide.

app = Celery(broker="amqp://localhost")
tds.celery.install(app)

with tds.domain("acme"):
    send_email.delay(to)
"""

from typing import Any

import celery
from celery import signals
from celery.utils.imports import symbol_by_name

from .. import _native
from .._frameworks.internals import UnsupportedVersion, check_internals
from .._frameworks.names import pool_name
from .._frameworks.returns import NotCompleted

__all__ = ["NotCompleted", "UnsupportedVersion", "install", "pool_name"]

_OLDEST = (5, 3)
_INTERNALS = {
    "billiard.pool:ApplyResult.__init__": "self cache",
    "billiard.pool:ApplyResult._write_to": None,
    "billiard.process:BaseProcess._is_alive": "self",
    "celery.app.amqp:AMQP._create_task_sender": "self",
    "celery.concurrency.prefork:TaskPool.uses_semaphore": None,
    "celery.worker.consumer:Consumer.add_task_queue": "self queue",
    "celery.worker.consumer:Consumer.cancel_task_queue": "self queue",
    "celery.worker.consumer:Consumer.create_task_handler": "self",
    "celery.worker.consumer:Consumer.on_decode_error": "self message exc",
    "celery.worker.request:Request._announce_revoked": "self reason",
    "celery.worker.request:Request.acknowledge": "self",
    "celery.worker.request:Request.cancel": "self pool",
    "celery.worker.request:Request.execute_using_pool": "self pool",
    "celery.worker.request:Request.on_accepted": "self pid time_accepted",
    "celery.worker.request:Request.on_failure": "self exc_info",
    "celery.worker.request:Request.on_success": "self failed__retval__runtime",
    "celery.worker.request:Request.on_timeout": "self soft timeout",
    "celery.worker.request:Request.reject": "self requeue",
    "celery.worker.state:requests": None,
    "celery.worker.state:reserved_requests": None,
    "celery.worker.state:revoked": None,
    "celery.worker.strategy:proto1_to_proto2": "message body",
}


def install(app: Any, *, group: str = "shared") -> None:
    """Sends the app's tasks through tds, and makes its workers take them from there too.

    Call it where the app is made, before or after it is configured. Each queue becomes a pool.
    `group` is the group of workers that this process joins, if it is a worker.
    """
    check_internals("Celery", celery.__version__, _OLDEST, _INTERNALS)
    _native.check_pool(group)
    from ._running import enter_task, leave_task
    from ._sending import AMQP, Control
    from ._worker import Step

    _extend(app, "amqp", AMQP)
    _extend(app, "control", Control)
    if "amqp" in vars(app):
        vars(app.amqp).pop("send_task_message", None)
    app.tds_group = group
    app.steps["consumer"].add(Step)
    signals.task_prerun.connect(enter_task)
    signals.task_postrun.connect(leave_task)


def _extend(app: Any, part: str, ours: type) -> None:
    """Making the part now would fix the app's configuration too early, so this changes its class."""
    made = vars(app).get(part)
    theirs = type(made) if made else symbol_by_name(getattr(app, f"{part}_cls"))
    if not issubclass(theirs, ours):
        both = ours if issubclass(ours, theirs) else type(theirs.__name__, (ours, theirs), {})
        setattr(app, f"{part}_cls", both)
        if made:
            made.__class__ = both
