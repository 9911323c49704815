"""Celery on a quorum queue, with confirms, no results, the solo pool and a large prefetch."""

import harness
from celery import Celery

app = Celery(broker=harness.BROKER)
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_default_queue_type="quorum",
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=1000,
)
task = app.task(harness.handle, name="handle")

if harness.ROLE == "enqueue":
    with app.producer_or_acquire() as producer:
        harness.enqueue_in_turn(lambda text: task.apply_async([text], producer=producer))
else:
    harness.await_the_start()
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "ERROR"]
    app.worker_main(["worker", "--pool", "solo", "--concurrency", "1", *quiet])
