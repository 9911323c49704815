"""What a caller holds after a submit, and how a task ended."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from . import _json, _native
from ._errors import Error, InvalidOutput
from ._options import Seconds
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from ._client import Client
    from ._native import Pending

T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)


class Receipt(Protocol):
    """Names a task that the broker has safe."""

    @property
    def id(self) -> str:
        """The id that the task was given, else its uid."""
        ...

    @property
    def uid(self) -> str:
        """Unique to the task, and repeated in its result."""
        ...


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a task ended, with its output or error."""

    id: str
    uid: str
    """A result that arrives twice has the same uid."""
    domain: str
    pool: str
    status: str
    """`completed`, `failed`, `timed-out`, `expired`, `cancelled`, `rejected` or `duplicate`."""
    attempt: int
    """The number of its last attempt; 0 if none started."""
    error: str = ""
    """Why it did not complete. From a Python worker it has the traceback."""
    body: bytes = field(default=b"", repr=False)
    """The output, as the worker sent it."""
    content_type: str | None = None
    content_encoding: str | None = None
    output_type: str | None = None
    headers: dict[str, Any] = field(default_factory=dict)
    duplicate_of: str | None = None
    """If it ended `duplicate`, the id of the task in whose favour it was left out."""

    @property
    def is_completed(self) -> bool:
        return self.status == "completed"

    @overload
    def output(self, kind: type[T]) -> T: ...
    @overload
    def output(self, kind: Any = Any) -> Any: ...
    def output(self, kind: Any = Any) -> Any:
        """The output, read from JSON as `kind`. Raises `TaskFailed` unless the task completed."""
        if not self.is_completed:
            raise TaskFailed(self)
        return _read_output(self, _json.reader(kind), self.body)


class TaskFailed(Error):
    """The task is over and did not complete. Its text has the worker's traceback."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.id = result.id
        self.status = result.status
        self.error = result.error

    def __str__(self) -> str:
        return f"the task {self.id!r} ended as {self.status}: {self.error}"


def _read_output(task: Receipt, read: Callable[[bytes], T], body: bytes) -> T:
    try:
        return read(body)
    except _json.UNFIT as cause:
        raise InvalidOutput(f"the output of the task {task.id!r} cannot be read: {cause}") from None


class Submitted(Receipt, Protocol):
    """A native handle, or an eager task that has run."""

    def output(self) -> bytes | None: ...
    def facts(self) -> dict[str, Any] | None: ...
    def end(self) -> "Pending[object]": ...


@dataclass(frozen=True, slots=True)
class Origin(Generic[R_co]):
    """What the handles of one call have in common."""

    client: "Client"
    domain: str
    pool: str
    read_output: Callable[[bytes], R_co]


class Handle(Generic[R_co]):
    """A task that the broker has safe, and the way to its result in this process.

    It survives the loss of a connection and a restart of the broker. Dropping it discards the
    result and lets the task run on.
    """

    __slots__ = ("_origin", "_task")

    def __init__(self, task: Submitted, origin: Origin[R_co]) -> None:
        self._task = task
        self._origin = origin

    @property
    def id(self) -> str:
        """The id that the task was given, else its uid."""
        return self._task.id

    @property
    def uid(self) -> str:
        """Unique to the task, and repeated in its result."""
        return self._task.uid

    def done(self) -> bool:
        """Whether the result has arrived."""
        return self._task.facts() is not None

    def result(self, timeout: Seconds | None = None) -> R_co:
        """Waits for the output. Raises `TaskFailed` if the task does not complete, or `Timeout`.

        A duplicate gives the output of the task that ran in its place.
        """
        body = self._task.output()
        if body is None:
            began, ended = time.monotonic(), self.finished(timeout)
            if ended.duplicate_of is not None:
                other = wait(self._follow(), _left(timeout, began))
                ended = Result(**other.facts() or {})
            body = _completed_body(ended)
        return _read_output(self._task, self._origin.read_output, body)

    async def aresult(self, timeout: Seconds | None = None) -> R_co:
        """The asyncio twin of `result`."""
        body = self._task.output()
        if body is None:
            began, ended = time.monotonic(), await self.afinished(timeout)
            if ended.duplicate_of is not None:
                other = await wait_async(self._follow(), _left(timeout, began))
                ended = Result(**other.facts() or {})
            body = _completed_body(ended)
        return _read_output(self._task, self._origin.read_output, body)

    def finished(self, timeout: Seconds | None = None) -> Result:
        """Waits until the task is over, whatever its status."""
        while (facts := self._task.facts()) is None:
            wait(self._task.end(), timeout)
        return Result(**facts)

    async def afinished(self, timeout: Seconds | None = None) -> Result:
        """The asyncio twin of `finished`."""
        while (facts := self._task.facts()) is None:
            await wait_async(self._task.end(), timeout)
        return Result(**facts)

    def cancel(self) -> None:
        """Cancels the tasks with this one's id. The result says whether that came in time."""
        origin = self._origin
        origin.client.cancel(origin.pool, self.id, domain=origin.domain)

    async def acancel(self) -> None:
        """The asyncio twin of `cancel`."""
        origin = self._origin
        await origin.client.acancel(origin.pool, self.id, domain=origin.domain)

    def __repr__(self) -> str:
        return f"<tds.Handle {self.id!r} in the pool {self._origin.pool}>"

    def _follow(self) -> "Pending[_native.Handle]":
        return self._origin.client._link.follow(self._task)


def _left(timeout: Seconds | None, began: float) -> float | None:
    if timeout is None:
        return None
    return max(_native.seconds("timeout", timeout) - (time.monotonic() - began), 0)


def _completed_body(result: Result) -> bytes:
    if not result.is_completed:
        raise TaskFailed(result)
    return result.body
