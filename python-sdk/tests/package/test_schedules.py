"""Schedules that an app declares."""

from datetime import timedelta

import pytest

import tds
from support import DEADLINE, eventually

DIGESTS = """
    import os

    import tds

    app = tds.App(name="digests")

    @app.schedule(cron="0 7 1 1 *", timezone="Europe/Lisbon", domain="acme", args=("yearly",))
    @app.task(pool="mail", cost=3, priority="low", keep_output=True)
    def digest(kind: str) -> str:
        task = tds.current()
        return f"{kind} {task.domain} {task.cost:g} {task.priority}"

    if "OLD" in os.environ:
        app.schedule(every=1, name="often", kwargs={"kind": "often"})(digest)
"""


def test_the_command_stores_what_is_declared_and_prunes_only_the_apps_own(system):
    def store(*arguments, **env):
        return system.python("-m", "tds", "schedules", "digests:app", *arguments, **env).succeeds()

    def completed(domain):
        return [it for it in operator.list_schedules(domain=domain) if it.result == "completed"]

    system.write("digests.py", DIGESTS)
    system.serve()
    system.worker("digests:app").wait_for("python -m tds schedules")
    with tds.Operator(system.url) as operator, tds.Client("test", system.url) as client:
        assert operator.list_schedules() == []
        operator.set_schedule("by-hand", pool="mail", domain="globex", cron="@yearly")
        assert "declared: 2; new or changed: 2" in store(OLD="1")
        eventually(lambda: completed("default"), "a tick")

        operator.run_schedule("digest")
        (digest,) = eventually(lambda: completed("acme"), "the run")
        task = client.find("mail", f"digest@{digest.last}", domain="acme")
        assert (task.result(DEADLINE), digest.skipped) == (b'"yearly acme 3 low"', 0)

        assert "changed: 0\n'often' of 'default' is no longer declared, and still" in store()
        assert "was deleted" in store("--prune")
        assert [it.definition["name"] for it in operator.list_schedules()] == ["digest", "by-hand"]
        with pytest.raises(tds.NotFound):
            operator.run_schedule("often")


def test_a_wrong_declaration_is_refused_with_the_cause():
    app = tds.App()

    @app.schedule(every=timedelta(days=100), args=[1])
    @app.task
    def count(number: int) -> None: ...

    assert [(it["every"], it["body"]) for it in app.schedules()] == [("8640000s", '{"number":1}')]
    for keys, task, reason in [
        ({}, count, "cron= or every="),
        ({"every": "1h"}, count, "two schedules"),
        ({"every": "1h", "args": "ab"}, count, "tuple"),
        ({"every": "1h"}, print, "above @app.task"),
        ({"every": "1h"}, count.using(id="one"), "option id"),
    ]:
        with pytest.raises(tds.Invalid, match=reason):
            app.schedule(**keys)(task)
    app.schedule(every="1h", name="unfit", args=["text"])(count)
    with pytest.raises(tds.InvalidArguments, match="count"):
        app.schedules()
