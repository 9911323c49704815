"""Django's `TaskResult`, made anew or from what look-up knows."""

import json
import re
import secrets
from datetime import datetime
from typing import Any

import msgspec
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError

from .._handlers import summary
from .._lookup import TaskInfo
from .._results import Result
from ._task import Body

STARTED_HEADER = "started-at"
WORKER_HEADER = "worker-id"
"""A worker adds these to an output, because look-up keeps no record of the attempt that made it."""

_RAISED = re.compile(r"raised ([\w.<>]+)")
_STATUSES = {
    "waiting": TaskResultStatus.READY,
    "delayed": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "completed": TaskResultStatus.SUCCESSFUL,
}


def new_id(pool: str, domain: str) -> str:
    """Django asks for a result by its id alone, so that says where to look."""
    return f"{pool}.{domain}.{secrets.token_urlsafe(12)}"


def pool_and_domain(result_id: str) -> tuple[str, str]:
    pool, _, rest = result_id.partition(".")
    return pool, rest.rpartition(".")[0]


def new_result(task: Any, task_id: str, args: Any, kwargs: Any, backend: str, **known: Any) -> Any:
    times = dict.fromkeys(("enqueued_at", "started_at", "last_attempted_at", "finished_at"))
    fields = {**times, "status": TaskResultStatus.READY, "errors": [], "worker_ids": [], **known}
    return TaskResult(task=task, id=task_id, args=args, kwargs=kwargs, backend=backend, **fields)


def reason_for(error: Exception) -> str:
    """Why a task failed, in a form from which `found_result` reads the exception's class."""
    return f"raised {type(error).__module__}.{summary(error)}"


def found_result(task: Any, info: TaskInfo, completed: Result | None) -> Any:
    body = msgspec.json.decode(info.input or "{}", type=Body)
    status = _STATUSES.get(info.state, TaskResultStatus.FAILED)
    starts = [it.started for it in info.history] + ([info.started] if info.started else [])
    workers = {it.number: it.worker for it in info.history}
    if completed and STARTED_HEADER in completed.headers:
        starts.append(datetime.fromisoformat(completed.headers[STARTED_HEADER]))
        workers[info.attempt] = completed.headers.get(WORKER_HEADER, "")
    result = new_result(
        task.using(priority=body.priority, run_after=body.run_after),
        info.id,
        body.args,
        body.kwargs,
        task.backend,
        status=status,
        enqueued_at=body.enqueued_at or info.arrived,
        started_at=min(starts, default=None),
        last_attempted_at=max(starts, default=None),
        finished_at=info.closed,
        errors=[_error(info)] if status == TaskResultStatus.FAILED else [],
        worker_ids=[workers.get(number + 1) or "unknown" for number in range(info.attempt)],
    )
    if completed:
        object.__setattr__(result, "_return_value", json.loads(completed.body))
    return result


def _error(info: TaskInfo) -> Any:
    reason = info.error or ""
    if raised := _RAISED.match(reason):
        return TaskError(exception_class_path=raised[1], traceback=reason)
    return TaskError(exception_class_path="tds.TaskFailed", traceback=f"{info.state}: {reason}")
