"""`python -m tds worker`: its start, its slots and its drain."""

import asyncio
import os
import signal

import pytest

import tds
from support import DEADLINE, eventually, pids_in


@pytest.mark.parametrize("arguments", [[], ["--processes", "1"]])
def test_sigterm_lets_a_running_task_finish(system, shop, tmp_path, arguments):
    system.serve()
    worker = system.worker("shop:app", "--drain-timeout", "600", *arguments)
    handle = shop.wait_for.submit(tmp_path / "started", tmp_path / "go")
    # A service manager signals the child too.
    for pid in {worker.pid, *pids_in(tmp_path / "started")}:
        os.kill(pid, signal.SIGTERM)
    worker.wait_for("draining")
    (tmp_path / "go").touch()
    assert handle.result(DEADLINE) == 1
    worker.succeeds()


def test_a_second_signal_hands_back_a_task_that_will_not_stop(system, shop, tmp_path):
    system.serve("[pools.shop]\nretry = { count = 0 }\n")
    worker = system.worker("shop:app", "--drain-timeout", "600")
    handle = shop.wait_for.submit(tmp_path / "started", tmp_path / "go")
    pids_in(tmp_path / "started")
    worker.signal(signal.SIGINT)
    worker.wait_for("draining")
    worker.signal(signal.SIGINT)
    assert "Traceback" not in worker.succeeds()
    (tmp_path / "go").touch()
    system.worker("shop:app")
    assert handle.result(DEADLINE) == 2


def test_every_slot_runs_at_once_and_no_more(system, shop, tmp_path):
    system.serve()
    system.worker("shop:app", "--slots", "5")
    handles = shop.wait_for.submit_many((tmp_path / f"{n}.run", tmp_path / "go") for n in range(8))
    eventually(lambda: len(list(tmp_path.glob("*.run"))) >= 5)
    assert len(list(tmp_path.glob("*.run"))) == 5
    (tmp_path / "go").touch()
    assert [handle.result(DEADLINE) for handle in handles] == [1] * 8


def test_a_process_that_a_handler_has_just_forked_ends_at_one_sigterm(system, shop):
    system.serve()
    system.worker("shop:app")
    for _ in range(10):
        assert shop.fork_and_terminate.submit().result(DEADLINE) == -signal.SIGTERM


def test_heartbeats_go_on_while_a_handler_holds_the_interpreter_lock(system, shop):
    system.serve('[pools.shop]\nheartbeat_timeout = "5s"\nretry = { count = 0 }\n')
    system.worker("shop:app")
    assert shop.hold_the_lock.submit(8).result(DEADLINE) == 1


def test_a_worker_runs_inside_a_programs_own_loop_and_cancels_async_handlers(system, tmp_path):
    system.serve()
    app, started, stopped = tds.App(broker=system.url), asyncio.Event(), asyncio.Event()

    @app.task
    async def domain_of(wait: bool = False) -> str:
        if wait:
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()
        return tds.current_domain()

    async def main():
        with tds.domain("the worker's"):
            running = asyncio.create_task(tds.Worker(app, slots=3).arun())
        async with app:
            handles = await domain_of.using(domain="acme").asubmit_many([()] * 500)
            assert {await handle.aresult() for handle in handles} == {"acme"}
            await domain_of.asend(wait=True)
        await started.wait()
        running.cancel()
        await asyncio.wait([running])
        assert running.cancelled() and stopped.is_set()

    asyncio.run(main())


def test_a_wrong_call_is_refused_with_its_cause_and_no_password(system, shop):
    wrong_password = system.url.replace("@", "-s3cret@", 1)
    cases = [
        (["nowhere:app"], 2, "there is no module nowhere"),
        (["shop.py/x"], 2, "is not MODULE:APP"),
        (["shop.py:app"], 2, "not its file: shop:app"),
        (["shop:nothing"], 2, "has nothing named nothing"),
        (["shop:leftover"], 2, "not a tds.App"),
        (["shop:app", "--pool", "other"], 2, "its pools are: shop, bytes"),
        (["shop:app", "--slots", "0"], 2, "slots must be 1 to 50000"),
        (["shop:app", "--group", "a.b"], 2, "the group"),
        (["shop:app", "--broker", wrong_password], 1, "password"),
    ]
    for arguments, status, reason in cases:
        worker = system.python("-m", "tds", "worker", *arguments)
        assert worker.wait() == status and reason in worker.output, worker.output
        assert "Traceback" not in worker.output and "s3cret" not in worker.output
