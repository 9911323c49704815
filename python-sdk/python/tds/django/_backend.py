"""Enqueues Django's tasks in tds, and finds them again."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.tasks.backends import base, immediate
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from .. import _native
from .._client import Client
from .._domain import current_domain
from .._errors import Invalid, NotFound
from .._frameworks.attempt import FrameworkAttempt
from .._frameworks.names import pool_name, queue_name
from .._frameworks.submitting import TERMS, terms_in
from ._results import found_result, new_id, new_result, pool_and_domain
from ._task import Task, import_task

_DEFAULTS = {"BROKER": None, "CLIENT": "django", "ENQUEUE_ON_COMMIT": True, "TIMEOUT": 30}


class Backend(base.BaseTaskBackend):  # type: ignore[misc]
    """Each queue becomes a pool."""

    task_class = Task
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := self.options.keys() - _DEFAULTS.keys():
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}] has the unknown option {min(unknown)!r}: "
                f"use {', '.join(_DEFAULTS)}"
            )
        options = _DEFAULTS | self.options
        broker = options["BROKER"]
        self.broker = ",".join(broker) if isinstance(broker, list | tuple) else broker
        self.client_name = options["CLIENT"]
        self._timeout = options["TIMEOUT"]
        self._waits_for_commit = options["ENQUEUE_ON_COMMIT"]

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        _options(task)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        result, options = self._prepare(task, args, kwargs)
        send = partial(self._send, result, options)
        if not self._put_off(send):
            send()
        return result

    async def aenqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        result, options = self._prepare(task, args, kwargs)
        # Transactions belong to the thread that runs Django's sync code, which should not also wait.
        if not await sync_to_async(self._put_off)(partial(self._send, result, options)):
            now = timezone.now()
            await self._client.asend(pool_name(task.queue_name), _body(result, now), **options)
            object.__setattr__(result, "enqueued_at", now)
            await task_enqueued.asend(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        pool, domain = pool_and_domain(str(result_id))
        # With no QUEUES, Django allows any.
        queues = self.queues or [queue_name(pool)]
        queue = next((it for it in queues if pool_name(it) == pool), None)
        try:
            info = queue and self._client.find(pool, result_id, domain=domain).show(with_input=True)
            if not info or (task := import_task(info.type or "")) is None:
                raise TaskResultDoesNotExist(result_id)
            same = self._client.find(pool, result_id, domain=domain, uid=info.uid)
            completed = same.finished() if info.state == "completed" else None
        except (Invalid, NotFound, ImportError) as error:
            raise TaskResultDoesNotExist(result_id) from error
        return found_result(task.using(backend=self.alias, queue_name=queue), info, completed)

    async def aget_result(self, result_id: str) -> Any:
        # The thread that runs Django's sync code should not wait for the broker.
        return await sync_to_async(self.get_result, thread_sensitive=False)(result_id)

    @property
    def _client(self) -> Client:
        return _shared_client(self.client_name, self.broker, self._timeout)

    def _prepare(self, task: Any, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Whatever is wrong with the call is refused here, before any commit."""
        super().validate_task(task)
        options = {**_options(task), "content_type": "application/json", "keep_output": True}
        options["id"] = new_id(pool_name(task.queue_name), options["domain"])
        result = new_result(task, options["id"], args, kwargs, self.alias)
        if (size := len(_body(result, timezone.now()))) > _native.MAX_BODY:
            raise InvalidTask(
                f"the arguments take {size} bytes, and {_native.MAX_BODY} at most fit"
            )
        return result, options

    def _send(self, result: Any, options: dict[str, Any]) -> None:
        now = timezone.now()
        self._client.send(pool_name(result.task.queue_name), _body(result, now), **options)
        object.__setattr__(result, "enqueued_at", now)
        task_enqueued.send(type(self), task_result=result)

    def _put_off(self, send: Callable[[], None]) -> bool:
        """Has it called once every open transaction has committed, if any is open."""
        in_use = connections.all(initialized_only=True) if self._waits_for_commit else []
        uncommitted = {it for it in in_use if it.in_atomic_block}

        def note_commit(connection: Any) -> None:
            uncommitted.remove(connection)
            if not uncommitted:
                send()

        for connection in uncommitted:
            connection.on_commit(partial(note_commit, connection))
        return bool(uncommitted)


class ImmediateBackend(immediate.ImmediateBackend):  # type: ignore[misc]
    """For an app's own tests: Django's, with the options of tds and with `tds.current()`."""

    task_class = Task

    def _execute_task(self, task_result: Any) -> None:
        options = _options(task_result.task)
        attempt = FrameworkAttempt(
            id=task_result.id,
            domain=options["domain"],
            pool=pool_name(task_result.task.queue_name),
            task_type=options["task_type"],
            priority=options["priority"],
            terms=terms_in(options),
            headers={},
            send=None,
        )
        with attempt.current():
            super()._execute_task(task_result)


@cache
def _shared_client(name: str, broker: str | None, timeout: float) -> Client:
    """Django makes a backend for each thread."""
    return Client(name, broker, timeout=timeout)


def _options(task: Any) -> dict[str, Any]:
    # A task that was declared for another backend has none of these.
    terms = terms_in({name: getattr(task, name, None) for name in TERMS})
    domain = getattr(task, "domain", None)
    domain = current_domain() if domain is None else domain
    priority = "high" if task.priority > 0 else "low" if task.priority < 0 else "default"
    if task.run_after:
        terms["not_before"] = max(0, task.run_after.timestamp())
    try:
        _native.task_headers(**terms)
        _native.routing_key(domain, pool_name(task.queue_name), priority)
    except Invalid as error:
        raise InvalidTask(str(error)) from error
    return {**terms, "domain": domain, "priority": priority, "task_type": task.module_path}


def _body(result: Any, now: datetime) -> bytes:
    task = result.task
    body = {
        "args": result.args,
        "kwargs": result.kwargs,
        "priority": int(task.priority),
        "run_after": task.run_after and task.run_after.isoformat(),
        "enqueued_at": now.isoformat(),
    }
    return json.dumps(body, allow_nan=False, separators=(",", ":")).encode()
