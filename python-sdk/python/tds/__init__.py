"""A durable task queue on RabbitMQ that is fair between tenants.

    app = tds.App(name="web")

    @app.task(pool="texts")
    def count_words(text: str) -> int:
        return len(text.split())

    with tds.domain("acme"):
        count_words.submit("a b c").result(timeout=30)

`python -m tds worker MODULE:app` runs the tasks.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._app import App
from ._client import Client
from ._context import Context, current
from ._domain import DEFAULT_DOMAIN, current_domain, domain
from ._errors import (
    BrokerError,
    Closed,
    Error,
    Invalid,
    InvalidArguments,
    InvalidOutput,
    NotFound,
    OutputNotKept,
    Partial,
    ResultLost,
    Timeout,
    Unconfirmed,
)
from ._lookup import AttemptInfo, TaskInfo, TaskList, TaskRef
from ._options import Options, Priority
from ._outcomes import Defer, Fail, Hold, Reply, Retry
from ._results import Handle, Receipt, Result, TaskFailed
from ._stream import Received, Results
from ._task import AsyncTask, Task

# These load on first use, so that a program which only sends tasks starts fast.
if TYPE_CHECKING:
    from . import celery as celery
    from . import django as django
    from . import dramatiq as dramatiq
    from . import testing as testing
    from ._operator import Changed, DomainReport, Operator, Schedule
    from ._worker import Worker
else:

    def __getattr__(name: str) -> object:
        if name in ("celery", "django", "dramatiq", "testing"):
            return importlib.import_module(f"{__name__}.{name}")
        if name in ("Changed", "DomainReport", "Operator", "Schedule"):
            return getattr(importlib.import_module(f"{__name__}._operator"), name)
        if name == "Worker":
            return importlib.import_module(f"{__name__}._worker").Worker
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = _native.VERSION

__all__ = [
    "DEFAULT_DOMAIN",
    "App",
    "AsyncTask",
    "AttemptInfo",
    "BrokerError",
    "Changed",
    "Client",
    "Closed",
    "Context",
    "Defer",
    "DomainReport",
    "Error",
    "Fail",
    "Handle",
    "Hold",
    "Invalid",
    "InvalidArguments",
    "InvalidOutput",
    "NotFound",
    "Operator",
    "Options",
    "OutputNotKept",
    "Partial",
    "Priority",
    "Receipt",
    "Received",
    "Reply",
    "Result",
    "ResultLost",
    "Results",
    "Retry",
    "Schedule",
    "Task",
    "TaskFailed",
    "TaskInfo",
    "TaskList",
    "TaskRef",
    "Timeout",
    "Unconfirmed",
    "Worker",
    "current",
    "current_domain",
    "domain",
]
