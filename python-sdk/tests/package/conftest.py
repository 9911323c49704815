import importlib
import sys
from pathlib import Path

import pytest


def import_shop(system):
    """A fresh `shop` in this process, for this virtual host. Workers import it by name."""
    system.write("shop.py", (Path(__file__).parent / "shop.py").read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TDS_BROKER", system.url)
        sys.modules.pop("shop", None)
        shop = importlib.import_module("shop")
    with shop.app:
        yield shop


@pytest.fixture
def shop(system):
    yield from import_shop(system)


@pytest.fixture(scope="module")
def module_shop(module_system):
    yield from import_shop(module_system)
