"""The fixtures and `DevServer`, as an application's tests use them."""

import os
import socket
import sys
import tomllib
from urllib.parse import urlsplit

import pytest

import tds
from support import DEADLINE, SDK, TDS, Process
from tds._movable import all_moved_to

MORE_TESTS = """
import os, pathlib, urllib.request
import tds
from texts import app

operator = tds.Operator()

def test_the_configuration_is_in_force_for_an_operator_made_at_import(tds_dev):
    operator.set_domain("acme", plan="pro")
    assert operator.show_domain("acme").settings["weight"] == 4

def test_the_page_and_the_variable(tds_dev):
    assert urllib.request.urlopen(tds_dev.page).status == 200
    assert os.environ["TDS_BROKER"] == tds_dev.url
    pathlib.Path("url").write_text(tds_dev.url)

def test_a_worker_that_gets_no_task_stops(tds_worker):
    tds_worker(app, slots=1)
"""


def test_an_applications_tests_get_a_server_and_never_reach_its_own_broker(tmp_path):
    Process([SDK.parent / "tools/scripts/doc-examples", tmp_path], os.environ, tmp_path).succeeds()
    (tmp_path / "test_more.py").write_text(MORE_TESTS)
    (tmp_path / "pytest.ini").write_text("[pytest]\ntds_config = plans_for_tests.toml\n")
    (tmp_path / "plans_for_tests.toml").write_text("[plans.pro]\nweight = 4\n")
    project = tomllib.loads((SDK / "pyproject.toml").read_text())["project"]
    plugin = project["entry-points"]["pytest11"]["tds"]

    with socket.create_server(("127.0.0.1", 0)) as production:
        env = os.environ | {
            "TDS_BIN": TDS,
            "TDS_BROKER": f"amqp://127.0.0.1:{production.getsockname()[1]}",
            "TDS_CONFIG": "missing.toml",
            "PYTHONPATH": str(SDK / "python"),
            "NO_PROXY": "127.0.0.1",
        }
        argv = [sys.executable, "-m", "pytest", "-p", plugin, "test_with_tds.py", "test_more.py"]
        tests = Process(argv, env, tmp_path)
        try:
            assert tests.wait(3 * DEADLINE) == 0 and "4 passed" in tests.output, tests.output
        finally:
            tests.kill()
        production.setblocking(False)
        with pytest.raises(BlockingIOError):
            production.accept()

    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit((tmp_path / "url").read_text()).port))


def test_a_server_that_cannot_start_says_why(monkeypatch, tmp_path):
    monkeypatch.setenv("TDS_BIN", str(tmp_path / "tds"))
    with pytest.raises(tds.Error, match="install the package tds-server"), tds.testing.DevServer():
        pass
    monkeypatch.setenv("TDS_BIN", TDS)
    server = tds.testing.DevServer(config=tmp_path / "missing.toml")
    with pytest.raises(tds.Error, match="missing.toml: cannot be read"), server:
        pass


def test_apps_go_back_to_their_brokers_afterwards(monkeypatch):
    monkeypatch.setenv("TDS_BROKER", "amqp://default")
    early = tds.App(broker="amqp://own")
    with all_moved_to("amqp://test"):
        late, other = tds.App(), tds.App(broker="amqp://other")
        assert [early._broker, late._broker] == ["amqp://test"] * 2
    brokers = [early._broker, late._broker, other._broker, os.environ["TDS_BROKER"]]
    assert brokers == ["amqp://own", "amqp://default", "amqp://other", "amqp://default"]
