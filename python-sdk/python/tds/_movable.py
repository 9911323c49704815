"""Pointing what was made for one broker at another, as an application's tests need."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary, WeakSet

from ._closing import Closing

_VARIABLES = ("TDS_BROKER", "TDS_BROKER_FILE")
_all: WeakSet["Movable"] = WeakSet()


class Movable(Closing):
    def __init__(self, broker: str | None) -> None:
        self._broker = broker
        self._prepare_link()
        _all.add(self)

    @abstractmethod
    def _prepare_link(self) -> None:
        """Makes a link to `_broker`, which connects on first use."""

    def _move(self, broker: str | None) -> None:
        self.close()
        self._broker = broker
        self._prepare_link()


@contextmanager
def all_moved_to(broker: str) -> Iterator[None]:
    """Moves all that exist, and makes it the default. A test's imports have made apps by now."""
    variables = {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}
    before = WeakKeyDictionary({it: it._broker for it in _all})
    os.environ["TDS_BROKER"] = broker
    try:
        for it in list(before):
            it._move(broker)
        yield
    finally:
        os.environ.pop("TDS_BROKER", None)
        os.environ.update(variables)
        default = variables.get("TDS_BROKER", "").strip() or None
        for it in [it for it in _all if it._broker == broker]:
            it._move(before.get(it, default))
