# mypy: allow-untyped-calls
"""Sends a task to tds once Celery has routed it, and cancels it there when it is revoked."""

import os
import time
from collections import OrderedDict, defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

from celery.app import amqp, control
from celery.backends.base import DisabledBackend
from celery.utils.functional import maybe_list
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.entity import Queue

from .. import _native
from .._domain import current_domain
from .._frameworks.names import pool_name, priority_word
from .._frameworks.returns import RETURNS_ARGUMENTS, ReturnsReader, returns_queue
from .._frameworks.submitting import LONGEST_DELAY, TERMS, task_headers, terms_in
from . import _broker
from ._call import FRAMEWORK, HEADER, Call, call_in, terms_of
from ._returns import REVOKED, fail
from ._routes import Route, find_route, is_for_tds
from ._wire import KombuWire

_PERSISTENT = 2
_REMEMBERED_TASKS = 10_000
_OPTIONS = {name: "tds-" + name.replace("_", "-") for name in ("domain", *TERMS)}
# tds adds these to a delivery, and would reject a task that copies them.
_ECHOES = ("tds-uid", "tds-attempt", "tds-user", "tds-heartbeat-ms")

_sent: OrderedDict[str, tuple[str, str]] = OrderedDict()
"""The domain and pool of this process's latest tasks, since a revoke names only the id."""


class AMQP(amqp.AMQP):  # type: ignore[misc]
    is_in_worker = False

    def _create_task_sender(self) -> Any:
        stock = super()._create_task_sender()

        def send(producer: Any, name: str, message: Any, **options: Any) -> Any:
            given = {option: options.pop(option) for option in _OPTIONS if option in options}
            return stock(_Rerouter(self.app, producer, message, given), name, message, **options)

        return send

    def read_returns(self, pool: str) -> None:
        """So that a wait for a refused task ends even while no worker runs."""
        readers: dict[int, ReturnsReader] = self.__dict__.setdefault("_returns_readers", {})
        if not (reader := readers.get(os.getpid())):
            connect, on_return = partial(KombuWire, self.app), partial(fail, self.app)
            reader = ReturnsReader(connect, FRAMEWORK, on_return, is_worker=False)
            reader = readers.setdefault(os.getpid(), reader)
        reader.add(pool)


class _Rerouter:
    """Stands in for the producer of one task, and so sees its final exchange, key and headers."""

    def __init__(self, app: Any, producer: Any, message: Any, given: dict[str, Any]) -> None:
        self._app = app
        self._producer = producer
        self._body = message.body
        self._given = given
        # The first version of Celery's protocol has these in the body.
        self._fields = message.headers if "task" in message.headers else message.body

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, **options: Any) -> Any:
        if body is not self._body:
            return self._producer.publish(body, **options)
        app, connection = self._app, self._producer.connection
        headers = options["headers"] = dict(options["headers"])
        call = headers[HEADER] = self._take_call(headers)
        declared = options.get("declare") or []
        route = find_route(app, options["exchange"], options["routing_key"], declared)
        eta, expires = self._moment("eta"), self._moment("expires")
        latest = time.time() + LONGEST_DELAY
        if not (_broker.is_rabbitmq(connection) and route) or (eta or 0) > latest:
            return self._producer.publish(body, **options)

        task = app.tasks.get(self._fields["task"])
        self._note_route(call, route, options)
        pool, domain = call["pool"], call["domain"]
        deadline = expires if (expires or 0) <= latest else None
        terms = terms_of(call, task)
        headers.update(task_headers(FRAMEWORK, pool, not_before=eta, deadline=deadline, **terms))
        # With it, the broker would drop the task in silence after a drain.
        options.pop("expiration", None)
        options.update(
            exchange="tds.tasks",
            routing_key=_native.routing_key(domain, pool, call["priority_word"]),
            delivery_mode=_PERSISTENT,
            declare=[*declared, _returns(pool)],
        )
        _broker.publish(app, connection, body, **options)
        _sent[call["id"]] = (domain, pool)
        if len(_sent) > _REMEMBERED_TASKS:
            _sent.popitem(last=False)
        if task and not (app.amqp.is_in_worker or isinstance(task.backend, DisabledBackend)):
            app.amqp.read_returns(pool)
        return None

    def _take_call(self, headers: dict[str, Any]) -> Call:
        """Takes what is for tds out of the headers. A retry starts from the call that it repeats."""
        task_id, parent = self._fields["id"], self._app.current_worker_task
        earlier = call_in(headers) or call_in(parent and parent.request.headers)
        if earlier.get("id") != task_id:
            earlier = Call()
        in_headers = {option: headers.pop(name, None) for option, name in _OPTIONS.items()}
        with suppress(ValueError):
            if isinstance(in_headers["cost"], str):
                in_headers["cost"] = float(in_headers["cost"])
        for name in list(headers):
            if name in _ECHOES or (earlier and name.startswith("tds-")):
                del headers[name]
        choices = (
            self._given.get("domain"),
            earlier.get("domain"),
            headers.get("domain"),
            in_headers["domain"],
        )
        domain = next((it for it in choices if it is not None), None)
        domain = current_domain() if domain is None else str(domain)
        _native.check_domain(domain)
        terms = earlier.get("terms", {}) | terms_in(in_headers) | terms_in(self._given)
        return Call(id=task_id, domain=domain, terms=terms)

    def _note_route(self, call: Call, route: Route, options: dict[str, Any]) -> None:
        queue, priority = route.queue, options.get("priority")
        highest = queue.max_priority or (queue.queue_arguments or {}).get("x-max-priority")
        call["pool"] = pool_name(queue.name)
        call["reply_to"] = options.get("reply_to") or ""
        call["exchange"], call["routing_key"] = route.exchange, route.key
        call["priority"] = priority
        usual = self._app.conf.task_default_priority
        call["priority_word"] = priority_word(priority, highest, usual)

    def _moment(self, field: str) -> float | None:
        """Reads a time as Celery's worker does."""
        if not (text := self._fields.get(field)):
            return None
        return max(0.0, float(maybe_make_aware(maybe_iso8601(text)).timestamp()))


class Control(control.Control):  # type: ignore[misc]
    def revoke(self, task_id: Any, destination: Any = None, *args: Any, **options: Any) -> Any:
        """A worker forgets a revoke when it restarts, so tds gets a cancel too."""
        replies = super().revoke(task_id, destination, *args, **options)
        connection = options.get("connection") or self.app.connection_for_write()
        if not destination and _broker.is_rabbitmq(connection):
            _cancel(self.app, connection, maybe_list(task_id) or [])
        return replies


def _cancel(app: Any, connection: Any, ids: list[str]) -> None:
    pools = [pool_name(queue.name) for queue in app.amqp.queues.values() if is_for_tds(queue)]
    anywhere = [(current_domain(), pool) for pool in pools]
    places: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for task_id in ids:
        place = _sent.get(task_id)
        for domain, pool in [place] if place else anywhere:
            places[domain, pool].append(task_id)
    publish = partial(_broker.publish, app, connection, delivery_mode=_PERSISTENT)
    for (domain, pool), covered in places.items():
        # Whoever gets these tasks back then knows that they were revoked, which is no failure.
        note, queue = {"tds-status": REVOKED, "tds-pool": pool}, _returns(pool)
        publish(covered, routing_key=queue.name, headers=note, serializer="json", declare=[queue])
        key = _native.routing_key(domain, pool, "cancel")
        for task_id in covered:
            publish(b"", exchange="tds.tasks", routing_key=key, correlation_id=task_id)


def _returns(pool: str) -> Any:
    return Queue(returns_queue(FRAMEWORK, pool), queue_arguments=RETURNS_ARGUMENTS)
