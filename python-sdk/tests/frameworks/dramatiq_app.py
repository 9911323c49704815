"""A stock Dramatiq app, but for its broker. A worker finds that as `make_broker_for_worker`."""

import os
from pathlib import Path

import dramatiq
import ledger
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.middleware import CurrentMessage
from dramatiq.results import ResultBackend, Results
from dramatiq.results.backend import Missing

import tds


class FileBackend(ResultBackend):
    def __init__(self, directory):
        super().__init__()
        self._directory = Path(directory)

    def _get(self, key):
        file = self._directory / f"result-{key}"
        return self.encoder.decode(file.read_bytes()) if file.exists() else Missing

    def _store(self, key, result, ttl):
        draft = self._directory / f"draft-{key}"
        draft.write_bytes(self.encoder.encode(result))
        draft.rename(self._directory / f"result-{key}")


def make_broker(url, directory, queue="default", uses_tds=True):
    broker = (tds.dramatiq.Broker if uses_tds else RabbitmqBroker)(url=url, max_priority=9)
    broker.add_middleware(Results(backend=FileBackend(directory), store_results=True))
    broker.add_middleware(CurrentMessage())
    actor = lambda it, **options: dramatiq.actor(it, broker=broker, queue_name=queue, **options)
    work = actor(ledger.work, max_retries=0)

    def flaky(name, **job):
        ledger.work(name, **job) if uses_tds else ledger.note(name)
        if not CurrentMessage.get_current_message().options.get("retries"):
            raise dramatiq.Retry(delay=100)
        return name

    def parent(name):
        work.send(f"{name}-child")

    def step(name, _earlier):
        return ledger.work(name)

    def on_failure(message, error):
        ledger.note(f"{message['args'][0][:20]}-failure", domain=tds.current_domain(), **error)

    for function in (flaky, parent, step, on_failure):
        actor(function)
    return broker


def make_broker_for_worker():
    env = os.environ
    dramatiq.set_broker(make_broker(env["TDS_BROKER"], ".", env["QUEUE"], "IS_STOCK" not in env))
