"""Stock Dramatiq with `tds.dramatiq.Broker`."""

import time

import dramatiq
import pytest
from dramatiq.results import ResultFailure
from dramatiq_app import make_broker
from fleet import Fleet

import tds
from support import DEADLINE, eventually


class DramatiqFleet(Fleet):
    def __init__(self, system):
        super().__init__(system)
        self.brokers = []

    def actors(self, queue="default", **options):
        self.brokers.append(make_broker(self.url, self.dir, queue, **options))
        return self.brokers[-1].actors

    def worker(self, queue, **env):
        command = "-m dramatiq dramatiq_app:make_broker_for_worker --processes 1 --threads 2"
        return self.system.python(*command.split(), QUEUE=queue, **env)

    def get(self, message):
        backend = self.brokers[0].get_results_backend()
        return message.get_result(backend=backend, block=True, timeout=DEADLINE * 1000)


@pytest.fixture(scope="module")
def fleet(module_system):
    fleet = DramatiqFleet(module_system)
    yield fleet
    for broker in fleet.brokers:
        broker.close()


@pytest.fixture(scope="module")
def actors(fleet):
    """They have a worker that lives as long as the module."""
    fleet.worker("default")
    return fleet.actors()


def send(actor, *args, **options):
    return actor.send_with_options(args=args, **options)


def test_retries_children_and_pipelines_keep_their_domain(fleet, actors):
    with tds.domain("shop.example/é"):
        retried = send(actors["flaky"], "flaky", key=7, cost=2.5, broker_priority=9)
        actors["parent"].send("parent")
        steps = [actors["work"].message("first"), actors["step"].message("second")]
        dramatiq.pipeline(steps, broker=actors["work"].broker).run()

    assert fleet.get(retried) == "flaky"
    retry = fleet.run_of("flaky", 2)
    assert (retry["key"], retry["cost"], retry["priority"]) == ("7", 2.5, "high")
    for run in (retry, fleet.run_of("parent-child"), fleet.run_of("second")):
        assert (run["domain"], run["is_from_tds"]) == ("shop.example/é", True)
    fleet.until_slots("default", 2)


def test_a_failure_is_a_dead_letter_and_calls_back_once(fleet, actors):
    failed = send(actors["work"], "bad", kwargs={"error": "no"}, on_failure="on_failure")
    with pytest.raises(ResultFailure, match="ValueError"):
        fleet.get(failed)
    assert "ValueError('no')" in fleet.dead_letter("default", failed.message_id)["error"]
    assert fleet.run_of("bad-failure")["domain"] == "default"
    # This is returned after it.
    fleet.pause("default", "later")
    later = send(actors["work"], "later", domain="later", on_failure="on_failure")
    fleet.tds("purge", "default", "--domain", "later", "--yes")
    with pytest.raises(ResultFailure, match="cancelled"):
        fleet.get(later)
    fleet.tds("resume", "default", "--domain", "later")
    called = fleet.run_of("later-failure")
    assert (called["type"], called["domain"]) == ("NotCompleted", "later")
    assert len(fleet.runs("bad-failure")) == 1


def test_a_delay_waits_in_tds(fleet, actors):
    sent = time.time()
    fleet.get(send(actors["work"], "delayed", delay=500))
    assert fleet.run_of("delayed")["at"] >= sent + 0.5
    send(actors["work"], "tomorrow", delay=86_400_000)
    fleet.until("default", lambda it: it["delayed"] == 1, "a delayed task")


def test_a_worker_still_reads_its_old_queues(fleet, actors):
    send(fleet.actors(uses_tds=False)["parent"], "old", domain="acme")
    send(fleet.actors(uses_tds=False)["work"], "old-delayed", domain="acme", delay=1)
    for run in (fleet.run_of("old-child"), fleet.run_of("old-delayed")):
        assert (run["domain"], run["is_from_tds"]) == ("acme", True)


def test_a_refused_message_fails_while_no_worker_runs(fleet, actors):
    with pytest.raises(ResultFailure, match="max_task_size"):
        fleet.get(fleet.actors("small")["work"].send("x" * 5000))
    with pytest.raises(tds.Invalid, match="cost"):
        send(actors["work"], "never", cost=-1)


def test_costs_and_holds_act(fleet, actors):
    with tds.domain("metered"):
        fleet.get(actors["work"].send("dear", cost=1000))
        fleet.until_charged("default", "metered")
        actors["work"].send("in-debt")
    fleet.until_waits("default", "metered", "cost-limit")
    send(actors["flaky"], "held", kwargs={"hold": "domain"}, domain="held")
    fleet.until_waits("default", "held", "hold")
    assert len(fleet.runs("held")) == 1


def test_tasks_survive_a_shutdown_and_a_death_unless_they_run_at_most_once(fleet):
    work, worker = fleet.actors("moving.on")["work"], fleet.worker("moving.on")
    pool = tds.dramatiq.pool_name("moving.on")
    running = [work.send("running", gate="shutdown") for _ in range(2)]
    fleet.run_of("running", 2)
    once = send(work, "once", "death", at_most_once=True)
    fleet.until(pool, lambda it: it["in_flight"] == 3, "three forwards")
    worker.signal()
    worker.wait_for("tds has 0 slots")
    fleet.open("shutdown")
    assert worker.wait() == 0
    assert [fleet.get(it) for it in running] == ["running"] * 2
    assert not fleet.runs("once")

    worker, again = fleet.worker("moving.on"), work.send("again", gate="death")
    fleet.run_of("once"), fleet.run_of("again")
    worker.kill()
    fleet.open("death")
    fleet.worker("moving.on")
    with pytest.raises(ResultFailure, match="NotCompleted"):
        fleet.get(once)
    assert fleet.get(again) == "again"
    assert [len(fleet.runs(it)) for it in ("running", "once", "again")] == [2, 1, 2]


def test_after_a_drain_a_stock_worker_retries_the_message(fleet):
    message = send(fleet.actors("drained")["flaky"], "drained", domain="acme")
    fleet.until("drained", lambda it: it["waiting"] + it["in_flight"] == 1, "the task")
    fleet.tds("pool", "drain", "drained", "--to", "drained")
    fleet.worker("drained", IS_STOCK="yes")
    assert fleet.get(message) == "drained"


def test_a_refusal_is_recorded_once_the_store_of_results_is_back(fleet, caplog):
    store = fleet.dir / "away"
    broker = make_broker(fleet.url, store, "small")
    for other in fleet.brokers:
        other.close()
    fleet.brokers.append(broker)
    refused = broker.actors["work"].send("x" * 5000)
    eventually(lambda: "trying again" in caplog.text)
    store.mkdir()
    with pytest.raises(ResultFailure, match="max_task_size"):
        refused.get_result(
            backend=broker.get_results_backend(), block=True, timeout=DEADLINE * 1000
        )


def test_a_producer_leaves_the_refusal_of_an_unknown_actor_to_a_worker(fleet):
    for other in fleet.brokers:
        other.close()
    producer = fleet.actors("small")["work"].broker
    work = producer.actors["work"]
    message = producer.actors["flaky"].message("x" * 5000)
    del producer.actors["flaky"]
    producer.enqueue(message)
    # This one is behind it, so the producer has seen both.
    with pytest.raises(ResultFailure, match="max_task_size"):
        fleet.get(work.send("x" * 5000))
    fleet.worker("small")
    with pytest.raises(ResultFailure, match="max_task_size"):
        fleet.get(message)
