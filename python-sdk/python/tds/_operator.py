"""Reading and changing what the broker stores: the settings of domains, and schedules."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from . import _native, _process
from ._client import broker_url
from ._errors import Invalid
from ._movable import Movable
from ._options import Seconds
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from ._native import Pending

T = TypeVar("T")


@dataclass(frozen=True)
class Changed:
    """What came of some changes."""

    changed: int
    """How many of them made a difference."""
    unknown_pools: list[str]
    """Pools that they name and that do not exist yet, which may be misspelt."""


@dataclass(frozen=True)
class DomainReport:
    """The settings of one domain that are in force."""

    domain: str
    pool: str | None
    settings: dict[str, Any]
    """Every key, with its value as the file would spell it."""
    sources: dict[str, str]
    """Where each value comes from, such as `stored` or `plan free`."""
    stored: list[dict[str, Any]]
    """All that is stored for the domain, in any pool."""


@dataclass(frozen=True)
class Schedule:
    """A schedule that is in force."""

    definition: dict[str, Any]
    is_stored: bool
    """If not, it is in the file."""
    next: str | None
    """Its next tick in UTC, as RFC 3339."""
    last: str | None
    """The last tick that had a task."""
    result: str | None
    """The status of that task's result, or `unfinished`."""
    skipped: int
    """How many ticks were skipped because a task was unfinished."""
    problem: str | None
    """Why the dispatcher that answered cannot follow it."""


class Operator(Movable):
    """Changes settings while tds runs.

    Its user needs an operator's permissions, and a dispatcher must be running. It connects as a
    `Client` does. `timeout` is how long a call tries while it gets no answer.
    """

    def __init__(self, broker: str | Sequence[str] | None = None, *, timeout: Seconds = 15) -> None:
        self._timeout = timeout
        super().__init__(broker_url(broker))

    def _prepare_link(self) -> None:
        self._native_operator = _native.Operator(self._broker, self._timeout)

    def set_domain(self, domain: str, /, *, pool: str | None = None, **settings: object) -> Changed:
        """Stores keys of a domain's table, `plan` among them, for all pools or one.

        Values are as in the file, and `None` removes a key. It returns once the broker has them.
        """
        return self.change_domains([{**settings, "domain": domain, "pool": pool}])

    async def aset_domain(
        self, domain: str, /, *, pool: str | None = None, **settings: object
    ) -> Changed:
        """The asyncio twin of `set_domain`."""
        return await self.achange_domains([{**settings, "domain": domain, "pool": pool}])

    def unset_domain(self, domain: str, /, *keys: str, pool: str | None = None) -> Changed:
        """Removes these stored keys, or with none all of them."""
        return self.set_domain(domain, pool=pool, **dict.fromkeys(keys), clear=not keys)

    async def aunset_domain(self, domain: str, /, *keys: str, pool: str | None = None) -> Changed:
        """The asyncio twin of `unset_domain`."""
        return await self.aset_domain(domain, pool=pool, **dict.fromkeys(keys), clear=not keys)

    def change_domains(self, changes: Iterable[Mapping[str, object]]) -> Changed:
        """Makes many changes like `{"domain": "acme", "plan": "pro"}`, or none if one is invalid."""
        return _read(wait(self._call(change_domains=list(map(dict, changes)))), Changed)

    async def achange_domains(self, changes: Iterable[Mapping[str, object]]) -> Changed:
        """The asyncio twin of `change_domains`."""
        return _read(await wait_async(self._call(change_domains=list(map(dict, changes)))), Changed)

    def show_domain(self, domain: str, /, *, pool: str | None = None) -> DomainReport:
        """The settings in force for any domain, stored or not, and where each comes from."""
        return _read(wait(self._call(show_domain={"domain": domain, "pool": pool})), DomainReport)

    async def ashow_domain(self, domain: str, /, *, pool: str | None = None) -> DomainReport:
        """The asyncio twin of `show_domain`."""
        call = self._call(show_domain={"domain": domain, "pool": pool})
        return _read(await wait_async(call), DomainReport)

    def list_domains(self) -> list[dict[str, Any]]:
        """All stored settings, as the changes that would store them."""
        return _read(wait(self._call(list_domains=None)), list[dict[str, Any]])

    async def alist_domains(self) -> list[dict[str, Any]]:
        """The asyncio twin of `list_domains`."""
        return _read(await wait_async(self._call(list_domains=None)), list[dict[str, Any]])

    def list_plans(self) -> list[str]:
        """The names of the plans in the dispatchers' file."""
        return _read(wait(self._call(list_plans=None)), list[str])

    async def alist_plans(self) -> list[str]:
        """The asyncio twin of `list_plans`."""
        return _read(await wait_async(self._call(list_plans=None)), list[str])

    def set_schedule(self, name: str, /, *, pool: str, domain: str, **keys: object) -> Changed:
        """Stores a schedule. `keys` are those of its table in the file, such as `cron` and `body`."""
        return self.set_schedules([{**keys, "name": name, "pool": pool, "domain": domain}])

    async def aset_schedule(
        self, name: str, /, *, pool: str, domain: str, **keys: object
    ) -> Changed:
        """The asyncio twin of `set_schedule`."""
        return await self.aset_schedules([{**keys, "name": name, "pool": pool, "domain": domain}])

    def set_schedules(self, schedules: Iterable[Mapping[str, object]]) -> Changed:
        """Stores many schedules, such as `app.schedules()`, or none if one is invalid."""
        return _read(wait(self._call(set_schedules=list(map(dict, schedules)))), Changed)

    async def aset_schedules(self, schedules: Iterable[Mapping[str, object]]) -> Changed:
        """The asyncio twin of `set_schedules`."""
        call = self._call(set_schedules=list(map(dict, schedules)))
        return _read(await wait_async(call), Changed)

    def run_schedule(self, name: str, /, *, domain: str | None = None) -> None:
        """Submits a schedule's task now. It needs `domain` if several have one of this name."""
        wait(self._call(run_schedule={"name": name, "domain": domain}))

    async def arun_schedule(self, name: str, /, *, domain: str | None = None) -> None:
        """The asyncio twin of `run_schedule`."""
        await wait_async(self._call(run_schedule={"name": name, "domain": domain}))

    def delete_schedule(self, name: str, /, *, domain: str | None = None) -> None:
        """Removes a stored schedule. It needs `domain` if several have one of this name."""
        wait(self._call(delete_schedule={"name": name, "domain": domain}))

    async def adelete_schedule(self, name: str, /, *, domain: str | None = None) -> None:
        """The asyncio twin of `delete_schedule`."""
        await wait_async(self._call(delete_schedule={"name": name, "domain": domain}))

    def list_schedules(
        self, *, pool: str | None = None, domain: str | None = None
    ) -> list[Schedule]:
        """The schedules that match, the file's too."""
        call = self._call(list_schedules={"pool": pool, "domain": domain})
        return _read(wait(call), list[Schedule])

    async def alist_schedules(
        self, *, pool: str | None = None, domain: str | None = None
    ) -> list[Schedule]:
        """The asyncio twin of `list_schedules`."""
        call = self._call(list_schedules={"pool": pool, "domain": domain})
        return _read(await wait_async(call), list[Schedule])

    def _close(self) -> "Pending[object] | None":
        return self._native_operator.close()

    def _call(self, **call: object) -> "Pending[str]":
        try:
            # msgspec would write NaN as null, which removes a setting.
            question = json.dumps(call, allow_nan=False).encode()
        except (TypeError, ValueError) as cause:
            raise Invalid(f"write each value as the file does, such as '10s': {cause}") from None
        _process.prepare()
        return self._native_operator.call(question)


def _read(answer: str, kind: type[T]) -> T:
    return msgspec.json.decode(answer, type=kind)
