"""Finding a task by its id."""

import asyncio
from datetime import UTC, datetime

import pytest

import tds
from support import DEADLINE, eventually


@pytest.fixture(scope="module")
def shop(module_system, module_shop):
    module_system.serve()
    module_system.worker("shop:app")
    return module_shop


def test_another_process_finds_a_delayed_task_starts_it_and_gets_its_output(module_system, shop):
    module_system.script("""
        import shop
        shop.add.using(domain="a.b", id="sum", delay=3000, keep_output=True).send(1, 2)
    """).succeeds()
    task = shop.add.using(domain="a.b").find("sum")
    info = task.show(with_input=True)
    assert (info.state, info.is_over, info.input) == ("delayed", False, '{"a":1,"b":2}')
    assert info.due > datetime.now(UTC)
    with pytest.raises(tds.Timeout):
        task.result(timeout=0.05)
    assert task.start() is True
    assert task.result(DEADLINE) == asyncio.run(task.aresult(DEADLINE)) == 3
    assert shop.app.find("shop", "sum", domain="a.b", uid=info.uid).result(DEADLINE) == b"3"
    assert shop.add.using(domain="other").find("sum").show() is None


def test_a_running_task_is_listed_and_can_be_cancelled(shop, tmp_path):
    with tds.domain("busy"):
        sent = shop.wait_for_cancel.send(tmp_path / "started", tmp_path / "stopped")
        task = shop.wait_for_cancel.find(sent.id)
        (running,) = eventually(lambda: shop.app.list_tasks("shop").running, "the task to run")
    assert (running.uid, running.state, running.attempt) == (sent.uid, "running", 1)
    task.cancel()
    assert task.finished(DEADLINE).status == "cancelled"


def test_a_duplicate_that_is_found_by_its_id_gives_the_output_of_the_task_that_ran(shop):
    add = shop.add.using(unique="once", unique_for=3000)
    _, duplicate = add.send(1), add.send(2)
    assert add.find(duplicate.id).finished(DEADLINE).status == "duplicate"
    assert add.find(duplicate.id).result(DEADLINE) == 11


def test_each_way_to_have_no_output_has_its_own_error(shop):
    with pytest.raises(tds.TaskFailed, match="never"):
        shop.stumble.find(shop.stumble.send("fail").id).result(DEADLINE)
    with pytest.raises(tds.OutputNotKept):
        shop.add.find(shop.add.send(1).id).result(DEADLINE)
    with pytest.raises(tds.NotFound):
        shop.add.find("never-sent").result(DEADLINE)
    for bad in [{"id": ""}, {"id": 7}, {"id": "a", "uid": "short"}]:
        with pytest.raises(tds.Invalid):
            shop.add.find(**bad).show()
    with pytest.raises(tds.Invalid, match="eager"):
        tds.App(eager=True).find("shop", "any").show()
