"""A stock Celery app, but for one line. A worker finds it as `app`."""

import os
import signal
from pathlib import Path

import ledger
from celery import Celery, exceptions
from kombu import Exchange, Queue

import tds


def make_app(broker, directory, queue="celery", backend=None, uses_tds=True, **settings):
    results = Path(directory, "results")
    results.mkdir(exist_ok=True)
    app = Celery("jobs", set_as_current=False)
    if uses_tds:
        tds.celery.install(app)
    feeds = Queue("feeds", Exchange("feeds", "topic"), "feed.#")
    app.conf.update(
        broker_url=broker,
        result_backend=backend or f"file://{results}",
        timezone="Asia/Tokyo",
        task_default_queue=queue,
        task_queues=[Queue(queue), feeds, Queue("ranked", max_priority=9, routing_key="ranked")],
        task_routes={"routed": {"queue": "mail.bulk"}},
        result_chord_retry_interval=0.1,
        beat_schedule={
            "tick": {
                "task": "work",
                "schedule": 2,
                "args": ["tick"],
                "options": {"domain": "clock"},
            }
        },
        **settings,
    )

    def task(function=None, **options):
        name = options.pop("name", None)
        declare = lambda it: app.task(it, name=name or it.__name__, shared=False, **options)
        return declare(function) if function else declare

    task(ledger.work)
    task(ledger.work, name="routed")
    task(ledger.work, name="late", acks_late=True)

    @task
    def step(_earlier, name):
        return ledger.work(name)

    @task
    def parent(name):
        app.tasks["work"].delay(f"{name}-child")

    @task(bind=True)
    def flaky(self, name, **job):
        if uses_tds:
            ledger.work(name, **job)
        if not self.request.retries:
            raise self.retry(countdown=0.1)
        return self.request.delivery_info["routing_key"]

    @task(bind=True, acks_late=True)
    def requeues(self, name):
        ledger.work(name)
        if not self.request.delivery_info["redelivered"]:
            raise exceptions.Reject(requeue=True)

    @task
    def crashes(name):
        ledger.work(name)
        os.kill(os.getpid(), signal.SIGKILL)

    @task
    def on_error(request, error, _traceback, name):
        # If there is no worker, it runs in the test's own process, which is in another directory.
        ledger.note(name, directory, id=request.id, error=repr(error), domain=tds.current_domain())

    return app


def __getattr__(name):
    if name != "app":
        raise AttributeError(name)
    settings = {"backend": os.environ.get("BACKEND"), "uses_tds": "IS_STOCK" not in os.environ}
    globals()["app"] = make_app(
        os.environ["TDS_BROKER"], Path.cwd(), os.environ["QUEUE"], **settings
    )
    return globals()["app"]
