"""ChasquiMQ on Redis: bulk adds and reads, with events, delays and the scheduler turned off."""

from typing import Any

import harness
import uvloop
from chasquimq import Queue, Worker


async def handle(job: Any) -> None:
    harness.handle(job.data["text"])


async def enqueue() -> None:
    async with Queue("bench", redis_url=harness.REDIS) as queue:
        await harness.enqueue(
            lambda texts: queue.add_bulk([{"name": "handle", "data": {"text": it}} for it in texts])
        )


async def work() -> None:
    off = {"events_enabled": False, "delayed_enabled": False, "run_scheduler": False}
    sizes = {"concurrency": 1000, "read_count": 1000}
    await Worker("bench", handle, redis_url=harness.REDIS, **sizes, **off).run()


if harness.ROLE == "enqueue":
    uvloop.run(enqueue())
else:
    harness.await_the_start()
    uvloop.run(work())
