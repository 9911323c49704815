"""A wire on Dramatiq's own AMQP library."""

from contextlib import suppress
from typing import Any

import pika
from pika.exceptions import AMQPError, ConsumerCancelled
from pika.spec import Basic

from .._frameworks.wire import Confirmed, Received


class PikaWire:
    def __init__(self, parameters: Any) -> None:
        self._events: list[Received | Confirmed] = []
        self._is_cancelled = False
        self._connection: Any = pika.BlockingConnection(parameters)
        try:
            self._channel: Any = self._connection.channel()
            self._channel.add_on_cancel_callback(self._cancelled)
            # The blocking channel would wait for each confirm.
            self._channel._impl.confirm_delivery(self._confirmed, callback=lambda _: None)
            # Until the broker has answered, the channel's next calls are only queued.
            self._channel.basic_qos()
        except BaseException:
            self.close()
            raise

    def declare(self, queue: str, arguments: dict[str, Any]) -> None:
        self._channel.queue_declare(queue, durable=True, arguments=arguments)

    def subscribe(self, exchange: str, key: str) -> str:
        classic = {"x-queue-type": "classic"}
        queue = self._channel.queue_declare("", exclusive=True, arguments=classic).method.queue
        self._channel.queue_bind(queue, exchange, key)
        return str(self._channel.basic_consume(queue, self._received, auto_ack=True))

    def consume(self, queue: str, prefetch: int, priority: int) -> str:
        self._channel.basic_qos(prefetch_count=prefetch)
        arguments = {"x-priority": priority}
        return str(self._channel.basic_consume(queue, self._received, arguments=arguments))

    def cancel(self, consumer: str) -> None:
        # pika rejects what it has read and not yet passed on, which tds would count as a death.
        self._connection.process_data_events(0)
        self._channel.basic_cancel(consumer)

    def publish(self, exchange: str, key: str, body: bytes, **properties: Any) -> None:
        self._channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties))

    def ack(self, tag: int) -> None:
        self._channel.basic_ack(tag)

    def requeue(self, tag: int) -> None:
        self._channel.basic_reject(tag, requeue=True)

    def poll(self, timeout: float) -> list[Received | Confirmed]:
        self._connection.process_data_events(0 if self._events else timeout)
        if self._is_cancelled or not self._channel.is_open:
            raise ConsumerCancelled
        events, self._events = self._events, []
        return events

    def wake(self) -> None:
        self._connection.add_callback_threadsafe(lambda: None)

    def close(self) -> None:
        with suppress(AMQPError):
            self._connection.close()

    def _cancelled(self, _frame: Any) -> None:
        self._is_cancelled = True

    def _confirmed(self, frame: Any) -> None:
        answer = frame.method
        is_stored = isinstance(answer, Basic.Ack)
        self._events.append(Confirmed(answer.delivery_tag, answer.multiple, is_stored))
        # The blocking connection does not know of this event, and would go on waiting.
        self.wake()

    def _received(self, _channel: Any, method: Any, properties: Any, body: bytes) -> None:
        received = Received(
            consumer=method.consumer_tag,
            tag=method.delivery_tag,
            correlation_id=properties.correlation_id or "",
            reply_to=properties.reply_to or "",
            headers=properties.headers or {},
            body=body,
            native=body,
        )
        self._events.append(received)
