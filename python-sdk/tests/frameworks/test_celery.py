"""Stock Celery with `tds.celery.install`."""

import signal
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import celery
import pytest
from celery import chord
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError
from celery.worker.request import Request
from celery_app import make_app
from fleet import Fleet
from kombu import Exchange, Queue
from kombu.common import Broadcast

import tds
from support import DEADLINE, eventually
from tds.celery import NotCompleted
from tds.celery._routes import find_route

POOLS = ["prefork", "threads", "gevent"]


class CeleryFleet(Fleet):
    def __init__(self, system):
        super().__init__(system)
        self._apps = []

    def app(self, queue="celery", **settings):
        self._apps.append(make_app(self.url, self.dir, queue, **settings))
        return self._apps[-1]

    def worker(self, queues, *arguments, pool="prefork", slots=2, **env):
        command = f"-m celery -A celery_app:app worker -Q {queues} -P {pool} -c {slots} -l INFO"
        quiet = ["--without-mingle", "--without-gossip", "-n", f"{queues.partition(',')[0]}@test"]
        queue = queues.partition(",")[0]
        return self.system.python(*command.split(), *quiet, *arguments, QUEUE=queue, **env)

    def close(self):
        for app in self._apps:
            for reader in vars(app.amqp).get("_returns_readers", {}).values():
                reader.close()


@pytest.fixture(scope="module")
def fleet(module_system):
    fleet = CeleryFleet(module_system)
    yield fleet
    fleet.close()


@pytest.fixture(scope="module")
def app(fleet):
    """It has a worker that lives as long as the module."""
    fleet.worker("celery,feeds,ranked,mail.bulk,small,brisk", "--beat", "--task-events")
    return fleet.app()


def get(result):
    return result.get(timeout=DEADLINE, interval=0.02)


def until_received(worker, result):
    worker.wait_for(f"[{result.id}] received")


def errback(app, name):
    return app.tasks["on_error"].s(name)


@pytest.mark.parametrize("pool", POOLS)
def test_a_worker_runs_tasks_for_tds_and_lets_them_finish_at_shutdown(fleet, module_system, pool):
    app, worker = fleet.app(pool), fleet.worker(pool, pool=pool)
    work = app.tasks["work"]
    with tds.domain("shop.example/é"):
        good = work.delay(f"{pool}-good")
        bad = work.apply_async([f"{pool}-bad"], {"error": "no"}, link_error=errback(app, pool))
        retried = app.tasks["flaky"].apply_async([f"{pool}-flaky"], key=7, cost=2.5)
        app.tasks["parent"].delay(pool)
        requeued = app.send_task("requeues", [f"{pool}-requeued"])

    assert get(good) == f"{pool}-good"
    with pytest.raises(ValueError, match="no"):
        get(bad)
    assert "ValueError('no')" in fleet.dead_letter(pool, bad.id)["error"]
    assert get(retried) == pool
    retry = fleet.run_of(f"{pool}-flaky", 2)
    assert (retry["key"], retry["cost"], retry["is_from_tds"]) == ("7", 2.5, True)
    assert retry["domain"] == fleet.run_of(f"{pool}-child")["domain"] == "shop.example/é"
    get(requeued)
    assert len(fleet.runs(f"{pool}-requeued")) == 2
    fleet.until_slots(pool, 2)
    fleet.until_idle(pool)

    running = [work.delay(f"{pool}-running", gate=pool) for _ in range(2)]
    fleet.run_of(f"{pool}-running", 2)
    until_received(worker, work.delay(f"{pool}-prefetched"))
    worker.signal()
    worker.wait_for("tds has 0 slots")
    fleet.open(pool)
    assert worker.wait() == 0
    assert [get(it) for it in running] == [f"{pool}-running"] * 2
    assert not fleet.runs(f"{pool}-prefetched")
    fleet.until(pool, lambda it: it["in_flight"] + it["waiting"] == 1, "the prefetched task alone")
    assert fleet.tds("dead", "list", pool, "--json").count("\n") == 1
    assert len(fleet.runs(pool)) == 1, "the error callback ran more than once"
    assert "Traceback" not in worker.output.partition("Warm shutdown")[2]


@pytest.mark.parametrize("pool", POOLS)
def test_only_a_task_with_late_acks_or_one_not_started_survives_its_workers_death(fleet, pool):
    queue = f"killed-{pool}"
    app, worker = fleet.app(queue), fleet.worker(queue, pool=pool)
    early = app.tasks["work"].apply_async([f"{queue}-early", queue], link_error=errback(app, queue))
    # This producer does not know that the task has acks_late.
    stranger = fleet.app(queue)
    del stranger.tasks["late"]
    late = stranger.send_task("late", [f"{queue}-late", queue], {"cost": 1})
    fleet.run_of(f"{queue}-early"), fleet.run_of(f"{queue}-late")
    prefetched = app.tasks["work"].delay(f"{queue}-prefetched")
    until_received(worker, prefetched)

    worker.kill()
    fleet.open(queue)
    fleet.worker(queue, pool="solo")
    with pytest.raises(NotCompleted) as failure:
        get(early)
    assert failure.value.status == "failed"
    assert (get(late), get(prefetched)) == (f"{queue}-late", f"{queue}-prefetched")
    runs = [len(fleet.runs(f"{queue}-{it}")) for it in ("early", "late", "prefetched")]
    assert runs == [1, 2, 1]


def test_chains_chords_and_beat_keep_their_domain(fleet, app):
    work, step = app.tasks["work"], app.tasks["step"]
    chained = (work.s("link-1") | step.s("link-2")).apply_async(headers={"domain": "acme"})
    with tds.domain("acme"):
        gathered = chord([work.s("part-1"), work.s("part-2")], app=app)(step.s("whole"))
    assert (get(chained), get(gathered)) == ("link-2", "whole")
    for name in ("link-1", "link-2", "part-1", "whole"):
        assert (fleet.run_of(name)["domain"], fleet.run_of(name)["is_from_tds"]) == ("acme", True)
    assert (fleet.run_of("tick")["domain"], fleet.run_of("tick")["is_from_tds"]) == ("clock", True)


def test_the_apps_own_routing_picks_the_pool(fleet, app):
    app.tasks["routed"].delay("by-route")
    by_key = app.tasks["flaky"].apply_async(["by-key"], exchange="feeds", routing_key="feed.a.b")
    assert get(by_key) == "feed.a.b"
    assert fleet.run_of("by-key", 2)["pool"] == "feeds"
    run = fleet.run_of("by-route")
    assert (run["pool"], run["domain"], run["is_from_tds"]) == ("mail@2Ebulk", "default", True)

    app.control.add_consumer("added", destination=["celery@test"])
    assert get(app.tasks["work"].apply_async(["added"], queue="added")) == "added"
    app.control.cancel_consumer("added", destination=["celery@test"])
    fleet.until_slots("added", 0)


def test_a_task_for_several_queues_or_for_one_worker_stays_with_celery(fleet):
    topic, app = Exchange("news", "topic"), fleet.app()
    for queue in (Queue("all", topic, "news.#"), Queue("sport", topic, "*.sport"), Broadcast("b")):
        app.amqp.queues.add(queue)

    def queue_for(exchange, key):
        route = find_route(app, exchange, key, [])
        return route and (route.queue.name, route.exchange, route.key)

    assert queue_for("news", "news") == ("all", "news", "news")
    assert queue_for("celery_delayed_27", "0." * 28 + "a.sport") == ("sport", "news", "a.sport")
    assert not any([queue_for("news", "news.sport"), queue_for("b", ""), queue_for("", "unknown")])


def test_a_worker_still_reads_its_old_queue_and_its_children_go_through_tds(fleet, app):
    stock = fleet.app(uses_tds=False)
    stock.tasks["parent"].apply_async(["old"], headers={"domain": "acme"})
    child = fleet.run_of("old-child")
    assert (child["domain"], child["is_from_tds"]) == ("acme", True)


def test_the_first_version_of_the_protocol_works(fleet, app):
    old = fleet.app(task_protocol=1)
    assert get(old.tasks["flaky"].apply_async(["version-1"], domain="acme")) == "celery"
    assert fleet.run_of("version-1", 2)["domain"] == "acme"


def test_a_higher_priority_overtakes_the_backlog(fleet, app):
    fleet.pause("ranked", "ranked")
    with tds.domain("ranked"):
        sent = [
            app.tasks["work"].apply_async([f"rank-{priority}"], queue="ranked", priority=priority)
            for priority in [None] * 20 + [9]
        ]
    fleet.until("ranked", lambda it: it["in_memory"] == 21, "all the tasks")
    fleet.tds("resume", "ranked", "--domain", "ranked")
    [get(it) for it in sent]
    names = [it["name"] for it in fleet.entries() if it["name"].startswith("rank-")]
    assert names.index("rank-9") < 10


def test_an_eta_in_any_zone_waits_in_tds(fleet, app):
    work, due = app.tasks["work"], datetime.now(UTC) + timedelta(seconds=1)
    etas = [due.astimezone(ZoneInfo("America/Lima")), due.replace(tzinfo=None)]
    for result in [work.apply_async(["due"], eta=eta) for eta in etas]:
        get(result)
    assert all(run["at"] >= due.timestamp() and run["is_from_tds"] for run in fleet.runs("due"))
    work.apply_async(["tomorrow"], queue="feeds", countdown=86400)
    fleet.until("feeds", lambda it: (it["delayed"], it["in_flight"]) == (1, 0), "a delayed task")


def test_an_expired_task_is_revoked(fleet, app):
    fleet.pause("celery", "expiring")
    result = app.tasks["work"].apply_async(["expired"], expires=0.1, domain="expiring")
    with pytest.raises(TaskRevokedError, match="expired"):
        get(result)


def test_a_revoke_holds_although_no_worker_heard_it(fleet):
    app = fleet.app("unheard")
    with tds.domain("acme"):
        revoked = app.tasks["work"].apply_async(["revoked"], link_error=errback(app, "revoked"))
        revoked.revoke()
        with pytest.raises(TaskRevokedError):
            get(revoked)
    fleet.until_idle("unheard")
    assert not fleet.runs("revoked")


def test_a_task_that_is_terminated_times_out_or_crashes_frees_its_slot(fleet, app):
    work = app.tasks["work"]
    terminated = work.apply_async(["terminated", "never"], queue="feeds")
    fleet.run_of("terminated")
    eventually(lambda: any(app.control.inspect(["celery@test"]).active().values()))
    terminated.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        get(terminated)
    with pytest.raises(TimeLimitExceeded):
        get(work.apply_async(["slow", "never"], queue="feeds", time_limit=0.3))
    fleet.until_idle("feeds")


def test_a_childs_death_fails_its_task_with_an_error_callback_in_its_domain(fleet, app):
    options = {"queue": "feeds", "domain": "acme", "link_error": errback(app, "crashed-errback")}
    with pytest.raises(WorkerLostError):
        get(app.tasks["crashes"].apply_async(["crashed"], **options))
    assert fleet.run_of("crashed-errback")["domain"] == "acme"
    fleet.until_idle("feeds")
    assert len(fleet.runs("crashed")) == 1


def test_an_unknown_task_fails(fleet, app):
    with pytest.raises((celery.exceptions.NotRegistered, NotCompleted)):
        get(app.send_task("unknown", queue="feeds"))
    fleet.until_idle("feeds")


@pytest.mark.parametrize("ending", ["refused", "purged", "cancelled"])
def test_a_task_that_tds_ends_fails_its_chain_and_calls_its_error_callback(fleet, app, ending):
    fleet.until_slots("small", 2)
    fleet.pause("small", ending)
    first = app.tasks["work"].s("x" * 5000 if ending == "refused" else ending).set(queue="small")
    first.link_error(errback(app, f"{ending}-errback"))
    with tds.domain(ending):
        last = (first | app.tasks["step"].s("never")).delay()
    if ending == "purged":
        fleet.tds("purge", "small", "--domain", ending, "--yes")
    elif ending == "cancelled":
        fleet.tds("cancel", "small", last.parent.id, "--domain", ending)

    for result in (last.parent, last):
        with pytest.raises(NotCompleted, match="max_task_size|cancelled"):
            get(result)
    called = fleet.run_of(f"{ending}-errback")
    assert (called["id"], called["domain"]) == (last.parent.id, ending)


def test_a_cancelled_task_that_was_prefetched_does_not_run(fleet):
    app, worker = fleet.app("busy"), fleet.worker("busy", pool="threads", slots=1)
    work = app.tasks["work"]
    work.delay("busy-first", gate="busy")
    fleet.run_of("busy-first")
    cancelled = work.delay("busy-cancelled")
    until_received(worker, cancelled)
    fleet.tds("cancel", "busy", cancelled.id, "--domain", "default")
    with pytest.raises(NotCompleted):
        get(cancelled)
    last = work.delay("busy-last")
    until_received(worker, last)
    fleet.open("busy")
    get(last)
    assert not fleet.runs("busy-cancelled")


def test_a_refused_task_fails_in_the_rpc_backend_while_no_worker_runs(fleet):
    app = fleet.app("nobody", backend="rpc://")
    with pytest.raises(NotCompleted, match="tds-nonsense"):
        get(app.tasks["work"].apply_async(["never"], headers={"tds-nonsense": "1"}))


def test_heartbeats_keep_a_long_task_alive(fleet, app):
    result = app.tasks["work"].apply_async(["long", "long"], queue="brisk")
    started = fleet.run_of("long")["at"]
    eventually(lambda: time.time() > started + 9)
    fleet.open("long")
    assert get(result) == "long"
    fleet.until_idle("brisk")
    assert not fleet.tds("dead", "list", "brisk", "--json")


def test_keys_costs_and_holds_act(fleet, app):
    work = app.tasks["work"]
    with tds.domain("keyed"):
        keyed = [work.apply_async(["keyed", "keyed"], headers={"tds-key": "a"}) for _ in range(2)]
        get(work.apply_async(["other-key"], key="b"))
    fleet.until_waits("celery", "keyed", "max-running-per-key")
    assert len(fleet.runs("keyed")) <= 1
    fleet.open("keyed")
    [get(it) for it in keyed]

    with tds.domain("metered"):
        get(work.apply_async(["dear"], {"cost": 1000}, cost=1))
        fleet.until_charged("celery", "metered")
        work.delay("in-debt")
    fleet.until_waits("celery", "metered", "cost-limit")

    held = app.tasks["flaky"].apply_async(["held"], {"hold": "domain"}, domain="held")
    fleet.until_waits("celery", "held", "hold")
    assert len(fleet.runs("held")) == 1
    fleet.tds("resume", "celery", "--domain", "held")
    get(held)


@pytest.mark.parametrize(
    "options", [{"cost": -1}, {"cost": "dear"}, {"key": "k" * 257}, {"domain": ""}]
)
def test_a_bad_option_is_refused_at_the_call(app, options):
    with pytest.raises(tds.Invalid, match=next(iter(options))):
        app.tasks["work"].apply_async(["never"], **options)


def test_after_a_drain_a_stock_worker_retries_the_task_and_answers_over_rpc(fleet):
    app = fleet.app("drained", backend="rpc://")
    result = app.tasks["flaky"].apply_async(["drained"], domain="acme", key="a")
    fleet.until("drained", lambda it: it["waiting"] + it["in_flight"] == 1, "the task")
    fleet.tds("pool", "drain", "drained", "--to", "drained")
    fleet.worker("drained", pool="solo", BACKEND="rpc://", IS_STOCK="yes")
    assert get(result) == "drained"


def test_a_worker_goes_on_after_it_has_lost_the_broker(fleet, module_system):
    app, worker = fleet.app("cut"), fleet.worker("cut")
    get(app.tasks["work"].delay("before-cut"))
    # The broker cancels the consumers of both Celery and tds.
    for queue in ("tds.work.cut.shared", "cut"):
        module_system.api("DELETE", f"queues/{{vhost}}/{queue}")
    worker.wait_for("Connected to amqp", times=2)
    assert get(app.tasks["late"].delay("after-cut")) == "after-cut"
    worker.signal(signal.SIGQUIT)
    worker.wait()


def test_a_call_before_any_dispatcher_has_run_says_so(system):
    app = make_app(system.url, system.dir)
    with pytest.raises(celery.exceptions.OperationalError, match="tds serve"):
        app.tasks["work"].delay("never")


def test_eager_tasks_have_their_domain_with_no_broker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = make_app("memory://", tmp_path, task_always_eager=True)
    with tds.domain("acme"):
        app.tasks["work"].delay("eager", cost=3, hold="key").get()
    assert '"domain": "acme"' in (tmp_path / "ledger.jsonl").read_text()
    assert tds.current_domain() == "default"


def test_a_celery_whose_internals_have_changed_is_refused(monkeypatch):
    monkeypatch.setattr(Request, "on_accepted", lambda self, child: None)
    with pytest.raises(tds.celery.UnsupportedVersion, match="Request.on_accepted has changed"):
        tds.celery.install(celery.Celery(set_as_current=False))
    monkeypatch.setattr(celery, "__version__", "5.2.7")
    with pytest.raises(tds.celery.UnsupportedVersion, match="5.3 or later"):
        tds.celery.install(celery.Celery(set_as_current=False))
