"""`--processes`: what becomes of a task, a slot and a child process when one of them is lost."""

import os
import signal
from pathlib import Path

import pytest

from support import DEADLINE, eventually, pids_in


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture(scope="module")
def supervised(module_system, module_shop):
    """One child runs every task, so each result shows that the slot came back."""
    module_system.serve('[defaults]\nretry = { count = 1, delay = "0s" }\n')
    module_system.worker("shop:app", "--processes", "1")
    return module_shop


def test_tasks_run_as_they_do_on_threads(supervised):
    assert supervised.add_later.submit(1).result(DEADLINE) == 11
    seen = (
        supervised.describe.using(domain="acme", key="k").submit_many([(), ()])[1].result(DEADLINE)
    )
    assert (seen["domain"], seen["key"], seen["leftover"]) == ("acme", "k", "clean")
    assert "raise KeyError(how)" in supervised.stumble.submit("bug", 9).finished(DEADLINE).error
    assert supervised.app.submit("bytes", b"a").finished(DEADLINE).headers == {"by": "python"}
    unfit = supervised.app.submit("bytes", b"a", task_type="unfit").finished(DEADLINE)
    assert "headers must be" in unfit.error
    assert supervised.fork_and_terminate.submit().result(DEADLINE) == -signal.SIGTERM


def test_a_segfault_costs_the_task_an_attempt(supervised):
    assert supervised.crash_once.submit().result(DEADLINE) == 2
    result = supervised.crash.submit().finished(DEADLINE)
    assert (result.status, result.attempt) == ("failed", 2)
    assert "was killed by SIGSEGV" in result.error


def test_a_kill_costs_the_task_an_attempt_and_an_idle_one_costs_none(supervised, tmp_path):
    handle = supervised.wait_for.submit(tmp_path / "started", tmp_path / "go")
    os.kill(*pids_in(tmp_path / "started"), signal.SIGKILL)
    (tmp_path / "go").touch()
    assert handle.result(DEADLINE) == 2

    idle = supervised.describe.submit().result(DEADLINE)["process"]
    os.kill(idle, signal.SIGKILL)
    eventually(lambda: not is_alive(idle) and len(os.listdir(f"/proc/{idle}/task")) == 1)
    assert supervised.describe.submit().result(DEADLINE)["attempt"] == 1


def test_a_cancel_kills_a_stuck_handler_and_what_it_started(supervised, tmp_path):
    handle = supervised.hold_the_lock.submit(1000, tmp_path / "started")
    pids = pids_in(tmp_path / "started")
    handle.cancel()
    assert handle.finished(DEADLINE).status == "cancelled"
    eventually(lambda: not any(map(is_alive, pids)))
    assert supervised.add.submit(1).result(DEADLINE) == 11


def test_a_timeout_frees_a_process_and_a_killed_worker_leaves_none_behind(system, shop, tmp_path):
    system.serve('[pools.shop]\ntimeout = "5s"\nretry = { count = 0 }\n')
    worker = system.worker("shop:app", "--processes", "1")
    assert shop.hold_the_lock.submit(1000).finished(DEADLINE).status == "timed-out"
    shop.hold_the_lock.send(1000, tmp_path / "started")
    pids = pids_in(tmp_path / "started")
    worker.signal(signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("name", ["wait_for_cancel", "await_cancel"])
def test_a_process_whose_handler_stops_in_time_is_kept(system, shop, tmp_path, name):
    system.serve()
    system.worker("shop:app", "--processes", "1", "--grace", "600")
    child = shop.describe.submit().result(DEADLINE)["process"]
    handle = getattr(shop, name).submit(tmp_path / "started", tmp_path / "stopped")
    eventually((tmp_path / "started").exists)
    handle.cancel()
    eventually((tmp_path / "stopped").exists)
    assert shop.describe.submit().result(DEADLINE)["process"] == child
