"""A wire on Celery's own AMQP library."""

import selectors
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

import amqp

from .._frameworks.wire import Confirmed, Received

_HEARTBEAT_CHECK_EVERY = 1.0


class Waker:
    """A socket that one thread makes readable for another."""

    def __init__(self) -> None:
        self.socket, self._other_end = socket.socketpair()
        self.socket.setblocking(False)
        self._other_end.setblocking(False)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._other_end.send(b"\0")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self.socket.recv(1 << 16)

    def close(self) -> None:
        self.socket.close()
        self._other_end.close()


class KombuWire:
    def __init__(self, app: Any) -> None:
        self._events: list[Received | Confirmed] = []
        self._next_heartbeat = 0.0
        self._waker = Waker()
        self._selector = selectors.DefaultSelector()
        # The library would wait for each confirm.
        self._connection = app.connection_for_read(
            heartbeat=app.conf.broker_heartbeat, transport_options={"confirm_publish": False}
        )
        try:
            # One try at each node.
            nodes = len(self._connection.alt)
            self._connection.ensure_connection(max_retries=nodes, interval_start=0, interval_step=0)
            self._channel = self._connection.channel()
            self._channel.confirm_select()
        except BaseException:
            self.close()
            raise
        self._channel.events["basic_ack"].add(partial(self._confirmed, True))
        self._channel.events["basic_nack"].add(partial(self._confirmed, False))
        self._selector.register(self._connection.connection.sock, selectors.EVENT_READ)
        self._selector.register(self._waker.socket, selectors.EVENT_READ)

    def declare(self, queue: str, arguments: dict[str, Any]) -> None:
        self._channel.queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)

    def subscribe(self, exchange: str, key: str) -> str:
        classic = {"x-queue-type": "classic"}
        queue = self._channel.queue_declare(exclusive=True, arguments=classic).queue
        self._channel.queue_bind(queue, exchange, key)
        return str(self._channel.basic_consume(queue, no_ack=True, callback=self._received))

    def consume(self, queue: str, prefetch: int, priority: int) -> str:
        self._channel.basic_qos(0, prefetch, False)
        arguments = {"x-priority": priority}
        return str(self._channel.basic_consume(queue, callback=self._received, arguments=arguments))

    def cancel(self, consumer: str) -> None:
        self._channel.basic_cancel(consumer)

    def publish(self, exchange: str, key: str, body: bytes, **properties: Any) -> None:
        headers = properties.pop("headers", {})
        message = amqp.Message(body, application_headers=headers, **properties)
        self._channel.basic_publish(message, exchange, key)

    def ack(self, tag: int) -> None:
        self._channel.basic_ack(tag)

    def requeue(self, tag: int) -> None:
        self._channel.basic_reject(tag, requeue=True)

    def poll(self, timeout: float) -> list[Received | Confirmed]:
        # The library also reads while it publishes, and TLS may hold bytes that no selector sees.
        self._read()
        if not self._events:
            for key, _ in self._selector.select(timeout):
                if key.fileobj is self._waker.socket:
                    self._waker.clear()
                else:
                    self._read()
        if time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + _HEARTBEAT_CHECK_EVERY
            self._connection.heartbeat_check()
        events, self._events = self._events, []
        return events

    def wake(self) -> None:
        self._waker.wake()

    def close(self) -> None:
        self._selector.close()
        self._waker.close()
        self._connection.release()

    def _read(self) -> None:
        with suppress(TimeoutError, BlockingIOError):
            while True:
                self._connection.drain_events(timeout=0)

    def _confirmed(self, is_stored: bool, number: int, covers_earlier: bool) -> None:
        self._events.append(Confirmed(number, covers_earlier, is_stored))

    def _received(self, message: Any) -> None:
        properties = message.properties
        received = Received(
            consumer=message.delivery_info["consumer_tag"],
            tag=message.delivery_tag,
            correlation_id=properties.get("correlation_id", ""),
            reply_to=properties.get("reply_to", ""),
            headers=message.headers or {},
            body=message.body,
            native=message,
        )
        self._events.append(received)
