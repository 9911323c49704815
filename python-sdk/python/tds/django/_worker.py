"""Runs Django's tasks in a worker of tds."""

import json
import os
import socket
import traceback
from functools import partial
from typing import Any

import django
import msgspec
from django.apps import apps
from django.db import close_old_connections, reset_queries
from django.tasks import TaskContext, TaskResultStatus, task_backends
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from .._app import App
from .._context import current
from .._frameworks.names import pool_name
from .._outcomes import Defer, Fail, Reply, Retry
from ._results import STARTED_HEADER, WORKER_HEADER, new_result, reason_for
from ._task import Body, import_task

CHOICE = "TDS_DJANGO_WORKER"
"""The variable in which the command names the backend and the queues, for child processes too."""


def make_app() -> App:
    if not apps.ready:
        django.setup()
    alias, queues = json.loads(os.environ[CHOICE])
    backend = task_backends[alias]
    app = App(backend.client_name, backend.broker)
    for queue in queues:
        app.raw(pool=pool_name(queue))(partial(_handle, alias, queue))
    return app


def _handle(alias: str, queue: str, body: bytes) -> Reply:
    # Django does the same around each request.
    reset_queries()
    close_old_connections()
    try:
        return _run(_read(alias, queue, body), type(task_backends[alias]))
    finally:
        close_old_connections()


def _read(alias: str, queue: str, text: bytes) -> Any:
    attempt = current()
    path = attempt.task_type or ""
    try:
        body = msgspec.json.decode(text, type=Body)
    except msgspec.DecodeError as error:
        raise Fail(f"the body is no call of a Django task: {error}") from error
    if (task := _import(path)) is None:
        raise Fail(f"{path!r} is no Django task")
    task = task.using(
        backend=alias, queue_name=queue, priority=body.priority, run_after=body.run_after
    )
    now, worker = timezone.now(), f"{socket.gethostname()}-{os.getpid()}"
    return new_result(
        task,
        attempt.id,
        body.args,
        body.kwargs,
        alias,
        status=TaskResultStatus.RUNNING,
        enqueued_at=body.enqueued_at,
        started_at=now,
        last_attempted_at=now,
        # Django counts attempts by these.
        worker_ids=[*["unknown"] * (attempt.attempt - 1), worker],
    )


def _import(path: str) -> Any:
    try:
        return import_task(path)
    except ImportError as error:
        # During a release, another worker may have it.
        raise Retry(f"this worker cannot import {path!r}: {error}") from error


def _run(result: Any, sender: type) -> Reply:
    task = result.task
    context = [TaskContext(task_result=result)] if task.takes_context else []
    task_started.send(sender, task_result=result)
    try:
        output = normalize_json(task.call(*context, *result.args, **result.kwargs))
    except (Retry, Defer):
        raise
    except Exception as error:
        kind, trace = type(error), traceback.format_exc()
        path = f"{kind.__module__}.{kind.__qualname__}"
        result.errors.append(TaskError(exception_class_path=path, traceback=trace))
        _finish(result, sender, TaskResultStatus.FAILED)
        # Django retries nothing, so its tasks are not written to run again after an error.
        raise Fail(reason_for(error)) from error
    object.__setattr__(result, "_return_value", output)
    _finish(result, sender, TaskResultStatus.SUCCESSFUL)
    headers = {STARTED_HEADER: result.started_at.isoformat(), WORKER_HEADER: result.worker_ids[-1]}
    return Reply(json.dumps(output).encode(), content_type="application/json", headers=headers)


def _finish(result: Any, sender: type, status: Any) -> None:
    object.__setattr__(result, "finished_at", timezone.now())
    object.__setattr__(result, "status", status)
    # A receiver that raised would have the task run again.
    task_finished.send_robust(sender, task_result=result)
