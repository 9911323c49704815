"""A Celery app. As a script it is a producer."""

import os
from typing import Any

import jobs
import tds_celery
from celery import Celery

app = Celery(broker=jobs.BROKER)
if os.environ.get("ACKS_LATE"):
    app.conf.task_acks_late = True
    app.conf.worker_prefetch_multiplier = 1
app.conf.worker_enable_remote_control = False
app.conf.broker_transport_options = {"confirm_publish": True}
if jobs.ROUTE == "recipe":
    tds_celery.install(app)
elif jobs.ROUTE == "package":
    import tds

    tds.celery.install(app)


def run(task: Any, job: jobs.Job) -> None:
    if job.get("fails_once") and task.request.retries == 0:
        raise task.retry(countdown=0.1)
    if job.get("has_child"):
        work.delay(jobs.child_of(job))
    jobs.perform(job)


work = app.task(run, name="work", bind=True)


def send(job: jobs.Job) -> None:
    work.apply_async([job], headers={"domain": job["domain"]}, countdown=job.get("delay"))


if __name__ == "__main__":
    jobs.send_standard_input(send)
