# mypy: allow-untyped-calls
"""The broker that sends a Dramatiq app's messages through tds."""

import os
import threading
from contextlib import ExitStack
from functools import partial
from typing import Any

import dramatiq
import pika
from dramatiq import ConnectionClosed, Consumer, Message
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.common import current_millis, q_name
from dramatiq.middleware import SkipMessage
from dramatiq.results import Results
from pika.exceptions import AMQPChannelError, AMQPConnectionError, ChannelClosedByBroker

from .. import _native
from .._domain import DEFAULT_DOMAIN, current_domain
from .._frameworks.attempt import FrameworkAttempt
from .._frameworks.internals import check_internals
from .._frameworks.names import pool_name, priority_word
from .._frameworks.returns import RETURNS_ARGUMENTS, ReturnsReader, returns_queue
from .._frameworks.submitting import LONGEST_DELAY, TERMS, await_exchange, task_headers, terms_in
from ._returns import FRAMEWORK, fail_if_known
from ._wire import PikaWire
from ._worker import BothConsumer, TdsMessage, TdsWorker

_PERSISTENT = 2
_PUBLISH_TRIES = 6
_OLDEST = (1, 17)
_INTERNALS = {
    "dramatiq.broker:Broker.emit_after": "self signal",
    "dramatiq.broker:Broker.emit_before": "self signal",
    "dramatiq.broker:MessageProxy.stuff_exception": "self exception",
    "dramatiq.brokers.rabbitmq:RabbitmqBroker.consume": "self queue_name prefetch timeout",
    "dramatiq.worker:_ConsumerThread.handle_message": "self message",
    "dramatiq.worker:_ConsumerThread.post_process_message": "self message",
    "pika.channel:Channel.confirm_delivery": "self ack_nack_callback callback",
}


class Broker(RabbitmqBroker):
    """Takes the arguments of `RabbitmqBroker`, and always waits for confirms.

    Each queue becomes a pool. `group` is the group of workers that this process joins, if it is a
    worker. A message may have the options `domain`, `key`, `cost` and `at_most_once`, and an actor
    all but the first.
    """

    def __init__(self, *, group: str = "shared", **options: Any) -> None:
        check_internals("Dramatiq", dramatiq.__version__, _OLDEST, _INTERNALS)
        _native.check_pool(group)
        self._group = group
        self._worker: TdsWorker | None = None
        self._returns: ReturnsReader | None = None
        self._declared_returns: set[str] = set()
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._running = threading.local()
        super().__init__(**{**options, "confirm_delivery": True})
        self.actor_options |= set(TERMS)

    def enqueue(self, message: Message[Any], *, delay: int | None = None) -> Message[Any]:
        self._forget_parent()
        domain = message.options.get("domain")
        message = message.copy(
            options={"domain": current_domain() if domain is None else str(domain)}
        )
        if (delay or 0) > LONGEST_DELAY * 1000:
            return super().enqueue(message, delay=delay)
        if delay:
            message.options["eta"] = current_millis() + delay
        queue = q_name(message.queue_name)
        pool = pool_name(queue)
        seconds = max(0, delay) / 1000 if delay else None
        headers = task_headers(FRAMEWORK, pool, delay=seconds, **self._terms(message))
        key = _native.routing_key(message.options["domain"], pool, self._priority(message))
        # A drain needs the queue, and would declare one that Dramatiq cannot use.
        self.declare_queue(queue, ensure=True)
        self.emit_before("enqueue", message, delay)
        publish = partial(
            self._publish,
            "tds.tasks",
            key,
            message.encode(),
            returns=returns_queue(FRAMEWORK, pool),
            message_id=message.message_id,
            priority=message.options.get("broker_priority"),
            headers=headers,
        )
        await_exchange(publish, ConnectionClosed)
        self.emit_after("enqueue", message, delay)
        if not self._worker and any(isinstance(it, Results) for it in self.middleware):
            self._read_returns(pool)
        return message

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 5000) -> Consumer:
        stock = super().consume(queue_name, prefetch, timeout)
        if self._worker and q_name(queue_name) == queue_name:
            return BothConsumer(stock, self._worker, queue_name)
        return stock

    def close(self) -> None:
        reader, self._returns = self._returns, None
        if reader:
            reader.close()
        super().close()

    # These come before and after all middleware, in whatever order the app has that.

    def emit_before(self, signal: str, *args: Any, **options: Any) -> None:
        if signal == "worker_boot":
            self._forget_parent()
            self._worker = TdsWorker(self, args[0], self._group)
        elif signal == "worker_shutdown" and self._worker:
            self._worker.stop_taking()
        elif signal == "process_message":
            self._enter(args[0])
        if not _is_withdrawn(args):
            super().emit_before(signal, *args, **options)

    def emit_after(self, signal: str, *args: Any, **options: Any) -> None:
        if not _is_withdrawn(args):
            super().emit_after(signal, *args, **options)
        if signal in ("ack", "nack") and (scope := vars(self._running).pop("scope", None)):
            scope.close()
        elif signal == "worker_shutdown" and self._worker:
            self._worker.close()
            self._worker = None

    def _enter(self, message: Any) -> None:
        terms, headers, send = self._terms(message), {}, None
        if isinstance(message, TdsMessage):
            if not message.start(is_at_most_once=bool(terms.get("at_most_once"))):
                raise SkipMessage("tds has taken it back")
            received = message.delivery.message
            headers = dict(received.headers)
            send = partial(self._reply, received.reply_to, received.correlation_id)
        attempt = FrameworkAttempt(
            id=message.message_id,
            domain=str(
                headers.get("tds-domain") or message.options.get("domain") or DEFAULT_DOMAIN
            ),
            pool=pool_name(message.queue_name),
            task_type=message.actor_name,
            priority=self._priority(message),
            terms=terms,
            headers=headers,
            send=send,
        )
        self._running.scope = ExitStack()
        self._running.scope.enter_context(attempt.current())

    def _terms(self, message: Any) -> dict[str, Any]:
        actor = self.actors.get(message.actor_name)
        return terms_in(actor.options if actor else {}) | terms_in(message.options)

    def _priority(self, message: Any) -> str:
        return priority_word(message.options.get("broker_priority"), self.max_priority)

    def _reply(self, queue: str, ticket: str, headers: dict[str, Any]) -> None:
        self._publish("", queue, b"", correlation_id=ticket, headers=headers)

    def _publish(
        self, exchange: str, key: str, body: bytes, returns: str | None = None, **properties: Any
    ) -> None:
        for tries_left in reversed(range(_PUBLISH_TRIES)):
            try:
                if returns and returns not in self._declared_returns:
                    self.channel.queue_declare(returns, durable=True, arguments=RETURNS_ARGUMENTS)
                    self._declared_returns.add(returns)
                sent = pika.BasicProperties(delivery_mode=_PERSISTENT, **properties)
                self.channel.basic_publish(exchange, key, body, sent)
                return
            except (AMQPConnectionError, AMQPChannelError) as error:
                # The broker closes a connection that has been idle.
                del self.connection
                self._declared_returns.clear()
                if isinstance(error, ChannelClosedByBroker) or not tries_left:
                    raise ConnectionClosed(error) from None

    def _read_returns(self, pool: str) -> None:
        """So that a wait for a refused message ends even while no worker runs."""
        with self._lock:
            if not self._returns:
                connect = partial(PikaWire, self.parameters)
                on_return = partial(fail_if_known, self)
                self._returns = ReturnsReader(connect, FRAMEWORK, on_return, is_worker=False)
            self._returns.add(pool)

    def _forget_parent(self) -> None:
        """A child must not use or close the connections that it has inherited."""
        if self._process != os.getpid():
            self._process, self._lock, self._returns = os.getpid(), threading.Lock(), None
            self.state, self.connections, self.channels = threading.local(), set(), set()


def _is_withdrawn(args: tuple[Any, ...]) -> bool:
    """Such a message runs elsewhere or is cancelled, so no middleware may record an end for it."""
    return bool(args) and isinstance(args[0], TdsMessage) and args[0].is_withdrawn
