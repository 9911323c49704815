"""Gives a Dramatiq worker the messages of tds, beside those from its own queues."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from dramatiq import Consumer, Message, MessageProxy

from .._frameworks.delivery import Delivery
from .._frameworks.link import Link
from .._frameworks.names import pool_name
from .._frameworks.returns import ReturnsReader
from .._frameworks.wire import log
from ._returns import FRAMEWORK, fail
from ._wire import PikaWire


class TdsMessage(MessageProxy):
    def __init__(self, delivery: Delivery, queue: str) -> None:
        # A worker finds a message's consumer by the queue that it names.
        message = Message.decode(delivery.message.native).copy(queue_name=queue)
        # tds has done the waiting. The time is there for an ordinary worker after a drain.
        message.options.pop("eta", None)
        super().__init__(message)
        self.delivery = delivery
        self.redelivered = delivery.message.headers.get("tds-attempt", 1) > 1
        self.is_withdrawn = False

    def start(self, *, is_at_most_once: bool) -> bool:
        self.is_withdrawn = not self.delivery.claim(reports_start=is_at_most_once)
        self.delivery.begin(time.monotonic())
        return not self.is_withdrawn


class TdsWorker:
    def __init__(self, broker: Any, worker: Any, group: str) -> None:
        self._connect = partial(PikaWire, broker.parameters)
        self._worker = worker
        self._group = group
        self._links: dict[str, Link] = {}
        self._is_stopping = False
        self._returns = ReturnsReader(
            self._connect, FRAMEWORK, partial(fail, broker), is_worker=True
        )

    def take_from(self, queue: str) -> None:
        if queue not in self._links and not self._is_stopping:
            pool, deliver = pool_name(queue), partial(self._deliver, queue)
            self._returns.add(pool)
            self._links[queue] = Link(self._connect, pool, self._group, self._slots, deliver)

    def stop_taking(self) -> None:
        self._is_stopping = True
        for link in list(self._links.values()):
            link.pause()

    def close(self) -> None:
        self._returns.close()
        for link in self._links.values():
            link.close()

    def _slots(self) -> int:
        is_paused = any(thread.paused for thread in self._worker.workers)
        return 0 if is_paused else int(self._worker.worker_threads)

    def _deliver(self, queue: str, delivery: Delivery) -> None:
        try:
            self._worker.consumers[queue].handle_message(TdsMessage(delivery, queue))
        except Exception as error:  # noqa: BLE001
            log.exception("a task from tds is no message of Dramatiq's")
            delivery.fail(repr(error), is_reported=True)


class BothConsumer(Consumer):
    """The consumer of one of Dramatiq's queues, which also ends the messages of that queue's pool."""

    def __init__(self, stock: Any, worker: TdsWorker, queue: str) -> None:
        self._stock = stock
        self._worker = worker
        self._queue = queue

    def __next__(self) -> Any:
        # Only now can the worker's threads reach this consumer.
        self._worker.take_from(self._queue)
        return next(self._stock)

    def ack(self, message: Any) -> None:
        if isinstance(message, TdsMessage):
            # A retry is a task of its own.
            message.delivery.complete()
        else:
            self._stock.ack(message)

    def nack(self, message: Any) -> None:
        if isinstance(message, TdsMessage):
            message.delivery.fail(repr(message._exception), is_reported=True)
        else:
            self._stock.nack(message)

    def requeue(self, messages: Iterable[Any]) -> None:
        self._stock.requeue(it for it in messages if not isinstance(it, TdsMessage))

    def close(self) -> None:
        self._stock.close()
