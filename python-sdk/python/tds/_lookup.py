"""Finding a task by its id, from any process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

import msgspec

from . import _native
from ._errors import Invalid
from ._options import Priority, Seconds
from ._results import Origin, Result, _completed_body, _read_output
from ._waiting import wait, wait_async

R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True, kw_only=True)
class AttemptInfo:
    """One attempt that is over."""

    number: int
    worker: str
    started: datetime
    ended: datetime
    outcome: str
    error: str


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """Where a task is, or how it ended, as `tds task show --json` has it."""

    id: str
    uid: str
    domain: str
    pool: str
    state: str
    """`waiting`, `delayed`, `running`, or the status of its result."""
    attempt: int
    due: datetime | None
    progress: str | None
    error: str | None
    duplicate_of: str | None
    priority: Priority
    key: str | None
    type: str | None
    arrived: datetime | None
    started: datetime | None
    closed: datetime | None
    waits_for: str | None
    ahead: int | None
    starts_in_secs: float | None
    history: list[AttemptInfo]
    has_output: bool
    input: str | None = field(default=None, repr=False)
    """Only if it was asked for, is known, and is text of at most 16 KiB."""

    @property
    def is_over(self) -> bool:
        return self.state not in ("waiting", "delayed", "running")


@dataclass(frozen=True)
class TaskList:
    """Up to 100 tasks that run, the oldest first, and up to 100 that are next in line."""

    running: list[TaskInfo]
    next: list[TaskInfo]


_read_info: Callable[[str], TaskInfo | None] = msgspec.json.Decoder(TaskInfo | None).decode
read_list = msgspec.json.Decoder(TaskList).decode


class TaskRef(Generic[R_co]):
    """The way to a task that any process may have submitted. Each call asks the task's pool.

    If the task is unknown, `show` gives `None`, and `result`, `finished` and `start` raise
    `NotFound`.
    """

    def __init__(self, origin: Origin[R_co], id: str, uid: str | None) -> None:
        if not isinstance(id, str):
            raise Invalid(f"a task's id is text, and not {type(id).__qualname__}")
        _native.check_domain(origin.domain)
        _native.check_pool(origin.pool)
        self.id = id
        self._name = (id, uid)
        self._origin = origin

    def show(self, *, with_input: bool = False) -> TaskInfo | None:
        """Where the task is, or how it ended."""
        return _read_info(wait(self._lookup.show(self._name, with_input)))

    async def ashow(self, *, with_input: bool = False) -> TaskInfo | None:
        """The asyncio twin of `show`."""
        return _read_info(await wait_async(self._lookup.show(self._name, with_input)))

    def result(self, timeout: Seconds | None = None) -> R_co:
        """Waits for the output, as `Handle.result` does. It may also raise `OutputNotKept`."""
        return self._output(wait(self._lookup.finished(self._name, True), timeout))

    async def aresult(self, timeout: Seconds | None = None) -> R_co:
        """The asyncio twin of `result`."""
        return self._output(await wait_async(self._lookup.finished(self._name, True), timeout))

    def finished(self, timeout: Seconds | None = None) -> Result:
        """Waits until the task is over, whatever its status. It may raise `OutputNotKept`."""
        return _result(wait(self._lookup.finished(self._name, False), timeout))

    async def afinished(self, timeout: Seconds | None = None) -> Result:
        """The asyncio twin of `finished`."""
        return _result(await wait_async(self._lookup.finished(self._name, False), timeout))

    def start(self) -> bool:
        """Ends the task's delay, or its wait for a retry, and says whether it had one."""
        return wait(self._lookup.start(self._name))

    async def astart(self) -> bool:
        """The asyncio twin of `start`."""
        return await wait_async(self._lookup.start(self._name))

    def cancel(self) -> None:
        """Cancels every task with this id."""
        self._origin.client.cancel(self._origin.pool, self.id, domain=self._origin.domain)

    async def acancel(self) -> None:
        """The asyncio twin of `cancel`."""
        await self._origin.client.acancel(self._origin.pool, self.id, domain=self._origin.domain)

    def __repr__(self) -> str:
        return f"<tds.TaskRef {self.id!r} in the pool {self._origin.pool}>"

    @property
    def _lookup(self) -> _native.Lookup:
        return self._origin.client._lookup(self._origin.pool, self._origin.domain)

    def _output(self, over: _native.Handle) -> R_co:
        return _read_output(over, self._origin.read_output, _completed_body(_result(over)))


def _result(over: _native.Handle) -> Result:
    return Result(**over.facts() or {})
