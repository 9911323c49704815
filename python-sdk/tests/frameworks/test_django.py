"""`django.tasks` with `tds.django.Backend`. Each script is a process of the project."""

import textwrap

import pytest
from fleet import Fleet

SET_UP = """
import asyncio, datetime, django, pytest, tds
django.setup()
from django.db import transaction
from django.tasks import TaskResultStatus
from django.tasks.exceptions import InvalidTask
from django.test import AsyncClient, Client
from django.utils import timezone
from django_views import flaky, parent, work
"""


class DjangoFleet(Fleet):
    def __init__(self, system):
        super().__init__(system)
        system.env["DJANGO_SETTINGS_MODULE"] = "django_settings"

    def worker(self, *arguments):
        return self.system.python("-m", "django", "tds_worker", *arguments)

    def run(self, source, **env):
        return self.system.script(SET_UP + textwrap.dedent(source), **env).succeeds()


@pytest.fixture(scope="module")
def fleet(module_system):
    fleet = DjangoFleet(module_system)
    fleet.worker("--queue", "default", "--queue", "mail.bulk")
    return fleet


def test_tasks_run_with_their_options(fleet):
    ids = fleet.run("""
        with tds.domain("acme"):
            result = work.using(queue_name="mail.bulk", priority=10, key=7, cost=2.5).enqueue("a")
            assert result.status == TaskResultStatus.READY and result.enqueued_at
            parent.enqueue("parent")
        due = timezone.now() + datetime.timedelta(seconds=0.5)
        work.using(run_after=due).enqueue("later")
        print(flaky.enqueue("flaky").id, work.enqueue("bad", error="no").id, due.timestamp())
    """).split()

    wanted = {"domain": "acme", "pool": "mail@2Ebulk", "priority": "high", "key": "7", "cost": 2.5}
    assert fleet.run_of("a").items() >= wanted.items()
    assert fleet.run_of("a-end")["status"] == "SUCCESSFUL"
    assert fleet.run_of("parent-child")["domain"] == "acme"
    assert fleet.run_of("later")["at"] >= float(ids[2])
    assert fleet.run_of("flaky", 2).items() >= {"attempt": 2, "id": ids[0]}.items()
    assert fleet.run_of("bad-end")["errors"] == ["builtins.ValueError"]
    letter = fleet.dead_letter("default", ids[1])
    assert letter["attempts"] == 1 and "ValueError: no" in letter["error"]


def test_another_process_fetches_results(fleet):
    ids = fleet.run("""
        later = work.using(run_after=timezone.now() + datetime.timedelta(days=1)).enqueue("far")
        later.refresh()
        assert later.status == TaskResultStatus.READY and later.attempts == 0
        good = work.using(domain="shop.example", queue_name="mail.bulk", priority=5).enqueue("got")
        print(good.id, work.enqueue("spoilt", error="no").id, later.id)
    """).split()
    fleet.run(f"""
        from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
        from support import eventually

        tds.Client("test").cancel("default", {ids[2]!r})
        good, bad, cancelled = results = [work.get_result(it) for it in {ids!r}]
        for result in results:
            eventually(lambda: result.refresh() or result.is_finished)
        assert (good.return_value, good.args, good.attempts) == ("got", ["got"], 1)
        assert (good.task.queue_name, good.task.priority) == ("mail.bulk", 5)
        assert good.enqueued_at and good.started_at and good.finished_at, good
        assert asyncio.run(work.aget_result(good.id)).return_value == "got"
        any_queue = tds.django.Backend("default", {{"QUEUES": []}})
        assert any_queue.get_result(good.id).task.queue_name == "mail.bulk"
        assert bad.status == cancelled.status == TaskResultStatus.FAILED
        assert bad.errors[0].exception_class is ValueError and "ledger" in bad.errors[0].traceback
        assert cancelled.errors[0].exception_class is tds.TaskFailed
        with pytest.raises(TaskResultMismatch):
            parent.get_result(good.id)
        for unknown in ["", "123", 7, "default..x", "no-queue.default.x", good.id + "x"]:
            with pytest.raises(TaskResultDoesNotExist):
                work.get_result(unknown)
    """)


def test_a_task_is_submitted_once_every_transaction_has_committed(fleet):
    fleet.run("""
        with transaction.atomic():
            with tds.domain("acme"):
                kept = work.enqueue("committed")
            with pytest.raises(KeyError), transaction.atomic():
                lost = [work.enqueue("rolled-back")]
                raise KeyError
            with pytest.raises(KeyError), transaction.atomic(using="b"):
                lost.append(work.enqueue("rolled-back"))
                raise KeyError
            with pytest.raises(InvalidTask, match="cost"):
                work.using(cost=-1)
            with pytest.raises(TypeError):
                work.enqueue(object())
            with pytest.raises(InvalidTask, match="bytes"):
                work.enqueue("x" * (15 << 20))
            assert not kept.enqueued_at
        assert kept.enqueued_at and not any(it.enqueued_at for it in lost)
    """)
    assert fleet.run_of("committed")["domain"] == "acme"
    fleet.until_idle("default")
    assert not fleet.runs("rolled-back")


def test_the_middleware_takes_the_domain_from_the_request(fleet):
    fleet.run("""
        Client().get("/sync/by-host", headers={"host": "Shop.example:8000"})
        from django.conf import settings
        settings.TDS_DOMAIN = "django_views.tenant_of"
        asyncio.run(AsyncClient().get("/async/by-header", headers={"tenant": "acme"}))
        Client().get("/sync/by-nobody")
    """)
    domains = [fleet.run_of(f"by-{it}")["domain"] for it in ("host", "header", "nobody")]
    assert domains == ["shop.example", "acme", "default"]


def test_a_worker_with_processes_reports_costs_and_runs_only_tasks(fleet):
    worker = fleet.worker("--queue", "apart", "--processes", "1")
    fleet.run("""
        work.using(queue_name="apart", domain="metered").enqueue("dear", cost=1000)
        tds.Client("test").send("apart", b"{}", task_type="os.abort", id="no-task")
    """)
    assert fleet.run_of("dear")["pid"] != worker.pid
    assert "no Django task" in fleet.dead_letter("apart", "no-task")["error"]
    fleet.until_idle("apart")
    fleet.run('work.using(queue_name="apart", domain="metered").enqueue("in-debt")')
    fleet.until_waits("apart", "metered", "cost-limit")
    worker.signal()
    assert worker.wait() == 0


def test_the_backend_for_tests_needs_no_broker_and_a_wrong_queue_is_refused(fleet):
    source = """
        result = work.using(backend="tests", domain="acme", key="a").enqueue("at-once", cost=2)
        assert result.return_value == "at-once"
        from django.core.management import CommandError, call_command
        with pytest.raises(CommandError, match="apart, default, mail.bulk"):
            call_command("tds_worker", queue=["typo"])
    """
    fleet.run(source, TDS_BROKER="")
    assert fleet.run_of("at-once").items() >= {"domain": "acme", "key": "a"}.items()
