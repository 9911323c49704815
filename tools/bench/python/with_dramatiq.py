"""Dramatiq on a quorum queue, with confirms, no middleware, one thread and a large prefetch."""

import signal

import dramatiq
import harness
from dramatiq.brokers.rabbitmq import RabbitmqBroker

# Its queues are of the virtual host's default type.
broker = RabbitmqBroker(url=harness.BROKER, confirm_delivery=True, middleware=[])
actor = dramatiq.actor(broker=broker)(harness.handle)

if harness.ROLE == "enqueue":
    harness.enqueue_in_turn(actor.send)
else:
    harness.await_the_start()
    worker = dramatiq.Worker(broker, worker_threads=1)
    worker.queue_prefetch = 1000
    worker.start()
    signal.pause()
