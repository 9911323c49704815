"""Taskiq on a quorum queue, with many sends at once, a large prefetch and no check of arguments."""

import asyncio

import harness
import uvloop
from taskiq.receiver import Receiver
from taskiq_aio_pika import AioPikaBroker

broker = AioPikaBroker(harness.BROKER, qos=1000)
task = broker.register_task(harness.handle_async, task_name="handle")


async def enqueue() -> None:
    await broker.startup()
    await harness.enqueue_singly(task.kiq)
    await broker.shutdown()


async def work() -> None:
    broker.is_worker_process = True
    receiver = Receiver(broker, validate_params=False, max_async_tasks=1000, max_prefetch=1000)
    await receiver.listen(asyncio.Event())


if harness.ROLE == "enqueue":
    uvloop.run(enqueue())
else:
    harness.await_the_start()
    uvloop.run(work())
