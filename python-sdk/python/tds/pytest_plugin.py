"""The fixtures `tds_dev` and `tds_worker`. pytest finds them once this package is installed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import pytest

from ._app import App
from ._dev_server import DevServer

if TYPE_CHECKING:
    from ._worker import Worker

StartWorker: TypeAlias = Callable[..., "Worker"]
"""The type of `tds_worker`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("tds_config", "the configuration file of the fixture tds_dev")


@pytest.fixture(scope="session")
def tds_dev(pytestconfig: pytest.Config) -> Iterator[DevServer]:
    """A broker and a dispatcher, which every tds.App uses for the rest of the session."""
    file = pytestconfig.getini("tds_config")
    folder = pytestconfig.inipath.parent if pytestconfig.inipath else pytestconfig.rootpath
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    with ExitStack() as stack:
        # A first start installs RabbitMQ, and the user should see it say so.
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            server = stack.enter_context(DevServer(config=folder / file if file else None))
        yield server


@pytest.fixture
def tds_worker(tds_dev: DevServer) -> Iterator[StartWorker]:
    """tds_worker(app, **options) runs a tds.Worker on a thread, until the test ends."""
    from ._worker import Worker

    with ExitStack() as stack:

        def start(app: App | str, **options: Any) -> Worker:
            worker = Worker(app, **options)
            running = stack.enter_context(ThreadPoolExecutor(1)).submit(worker.run)
            stack.callback(running.result)
            stack.callback(worker.stop)
            return worker

        yield start
