import pytest

from support import Broker, System


@pytest.fixture(scope="session")
def broker():
    broker = Broker()
    yield broker
    broker.close()


def _system(broker, tmp_path_factory):
    system = System(broker, tmp_path_factory.mktemp("system"))
    yield system
    system.close()


system = pytest.fixture(_system, name="system")
module_system = pytest.fixture(_system, name="module_system", scope="module")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure shows the end of each process's output."""
    report = yield
    if report.failed:
        for value in item.funcargs.values():
            if isinstance(value, System):
                report.sections.append(("processes", value.logs()))
    return report
