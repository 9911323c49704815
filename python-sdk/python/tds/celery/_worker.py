# mypy: allow-untyped-calls
"""The step of a Celery worker that takes tasks from tds, beside those from its own queues."""

import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from celery import bootsteps, signals
from kombu.serialization import prepare_accept_content

from .._frameworks.delivery import Delivery
from .._frameworks.link import Link
from .._frameworks.names import pool_name
from .._frameworks.returns import ReturnsReader
from .._frameworks.wire import log
from . import _broker
from ._call import FRAMEWORK
from ._request import Message, TdsRequest
from ._returns import fail
from ._routes import is_for_tds
from ._wire import KombuWire, Waker


class Step(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery stops and starts it when its own connection breaks. The links outlive that."""

    name = "tds"
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._consumer = consumer
        self._app = consumer.app
        self._accept = prepare_accept_content(self._app.conf.accept_content)
        self._links: dict[str, Link] = {}
        self._inbox: queue.Queue[tuple[Delivery, str]] = queue.Queue()
        self._requests: WeakSet[TdsRequest] = WeakSet()
        self._returns: ReturnsReader | None = None
        self._is_shutting_down = False
        self.enabled = _broker.is_rabbitmq(consumer.conninfo)

    def create(self, consumer: Any) -> None:
        self._app.amqp.is_in_worker = True
        self._waker = Waker()
        for name in ("add_task_queue", "cancel_task_queue"):
            setattr(consumer, name, partial(self._change_queues, getattr(consumer, name)))
        signals.task_received.connect(self._adopt)
        signals.worker_shutting_down.connect(self._begin_shutdown)

    def start(self, consumer: Any) -> None:
        self._handle = consumer.create_task_handler()
        if not self._returns:
            connect, on_return = partial(KombuWire, self._app), partial(fail, self._app)
            self._returns = ReturnsReader(connect, FRAMEWORK, on_return, is_worker=True)
            if not consumer.hub:
                threading.Thread(target=self._feed_for_ever, daemon=True).start()
        self._follow_queues()

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        hub.add_reader(self._waker.socket, self._feed_arrivals)

    def stop(self, consumer: Any) -> None:
        """Celery has just forgotten every task that no child has accepted."""
        for link in self._links.values():
            link.pause()
            link.hand_back()
        for request in list(self._requests) if consumer.hub else []:
            request.recover_from_flush()

    def shutdown(self, consumer: Any) -> None:
        # Its prefetched returns go to a worker that stays.
        if self._returns:
            self._returns.close()
        for link in self._links.values():
            link.close()

    def _begin_shutdown(self, sender: str, **_: Any) -> None:
        if sender == self._consumer.hostname:
            self._is_shutting_down = True
            for link in self._links.values():
                link.pause()

    def _change_queues(self, change: Callable[..., None], *args: Any, **options: Any) -> None:
        change(*args, **options)
        self._follow_queues()

    def _follow_queues(self) -> None:
        wanted = {it.name for it in self._consumer.task_consumer.queues if is_for_tds(it)}
        for name, link in self._links.items():
            if name in wanted and not self._is_shutting_down:
                link.resume()
            else:
                link.pause()
        assert self._returns
        for name in wanted.difference(self._links):
            connect, deliver = partial(KombuWire, self._app), partial(self._deliver, name)
            pool, group = pool_name(name), self._app.tds_group
            self._returns.add(pool)
            self._links[name] = Link(connect, pool, group, self._slots, deliver)

    def _slots(self) -> int:
        # An autoscaler grows the pool only for tasks that the worker already has.
        most = self._consumer.controller.max_concurrency
        pool = self._consumer.pool
        # Some versions count only the busy greenlets as processes.
        return int(most or (pool.limit if pool.is_green else pool.num_processes))

    def _deliver(self, name: str, delivery: Delivery) -> None:
        self._inbox.put((delivery, name))
        self._waker.wake()

    def _feed_arrivals(self) -> None:
        self._waker.clear()
        for _ in range(self._inbox.qsize()):
            self._feed(*self._inbox.get())

    def _feed_for_ever(self) -> None:
        """Pools of greenlets have no event loop of Celery's, and block a caller while they are full."""
        while True:
            self._feed(*self._inbox.get())

    def _feed(self, delivery: Delivery, name: str) -> None:
        if not delivery.is_waiting:
            return
        try:
            message = Message(delivery, name, self._accept)
            if message.errors:
                self._consumer.on_decode_error(message, message.errors[0][1])
            else:
                self._handle(message)
        except self._consumer.connection_errors:
            log.exception("a task goes back to tds, since Celery has lost a connection")
            delivery.hand_back()
        except Exception as error:  # noqa: BLE001
            log.exception("Celery cannot take a task from tds")
            delivery.fail(f"Celery cannot take it: {error!r}", is_reported=False)

    def _adopt(self, sender: Any, request: Any, **_: Any) -> None:
        if sender is self._consumer and isinstance(request.message, Message):
            is_limited = not sender.disable_rate_limits and sender.task_buckets[request.type]
            is_early = request.eta and request.eta.timestamp() > time.time()
            TdsRequest.adopt(request, is_held_back=bool(is_limited or is_early))
            self._requests.add(request)
