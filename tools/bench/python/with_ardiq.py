"""ArdiQ on Redis: `enqueue_many`, high concurrency, and no results."""

import harness
import uvloop
from ardiq import Ardiq

app = Ardiq(redis_url=harness.REDIS, queue_name="bench", concurrency=500, result_ttl_ms=0)
task = app.task(name="handle")(harness.handle_async)

if harness.ROLE == "enqueue":
    uvloop.run(harness.enqueue(lambda texts: app.enqueue_many(map(task.prepare, texts))))
else:
    harness.await_the_start()
    uvloop.run(app.run())
