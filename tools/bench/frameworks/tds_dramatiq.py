"""The recipe for a passthrough pool, as tds 0.1 gave it to users. It must keep working."""

from typing import Any

from dramatiq import Message
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from pika import BasicProperties
from pika.exceptions import AMQPError

POOLS = {"default": "emails"}  # The tds pool for each Dramatiq queue.


class TdsBroker(RabbitmqBroker):
    def enqueue(self, message: Message[Any], *, delay: int | None = None) -> Message[Any]:
        domain, pool = message.options.get("domain"), POOLS.get(message.queue_name)
        if delay or not domain or not pool:
            return super().enqueue(message, delay=delay)
        properties = BasicProperties(delivery_mode=2, message_id=message.message_id)
        task = ("tds.tasks", f"{domain}.{pool}.default", message.encode(), properties)
        self.emit_before("enqueue", message, delay)
        try:
            self.channel.basic_publish(*task)
        except AMQPError:  # The broker closes a connection that has been idle.
            del self.connection
            self.channel.basic_publish(*task)
        self.emit_after("enqueue", message, delay)
        return message
