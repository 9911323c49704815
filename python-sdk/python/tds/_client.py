"""The link to tds, with inputs and outputs as bytes."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, Unpack

from . import _native, _process
from ._domain import current_domain
from ._lookup import TaskList, TaskRef, read_list
from ._movable import Movable
from ._native import Template
from ._options import Options, Seconds
from ._results import Handle, Origin, Receipt
from ._stream import Results
from ._tracing import in_current_span
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from ._native import Pending

R = TypeVar("R")

Call: TypeAlias = Literal["send", "submit", "submit_for_stream"]
"""The ways to submit. They differ in where the result goes."""


def broker_url(given: str | Sequence[str] | None) -> str | None:
    """`None` stands for the URL in the file `TDS_BROKER_FILE`, or else for this host."""
    if given is None:
        return os.environ.get("TDS_BROKER", "").strip() or None
    return given if isinstance(given, str) else ",".join(given)


class Client(Movable):
    """Submits raw tasks, whose input and output are bytes. `App` adds typed tasks to it.

    Make one for the whole program. It connects on first use, again after a fork, and for ever after
    a loss. Threads, event loops and greenlets may share it, and their tasks then share messages.
    Every way to submit returns once the broker has the tasks safe. The program's exit closes it.
    At `close`, calls and handles that still wait raise `Closed`, and the next call connects again.

    `name` names the program and its result queues. `broker` is one AMQP URL or several, and defaults
    to `TDS_BROKER`. `timeout` is how long a submit waits while the broker confirms nothing.
    `pack_stream` asks for the stream's results in packs, which only the SDKs can read.
    """

    def __init__(
        self,
        name: str,
        broker: str | Sequence[str] | None = None,
        *,
        timeout: Seconds = 30,
        pack_stream: bool = False,
    ) -> None:
        self.name = name
        self._link_options = timeout, pack_stream
        super().__init__(broker_url(broker))

    def _prepare_link(self) -> None:
        self._native_client = _native.Client(self.name, self._broker, *self._link_options)
        _process.clients.add(self._native_client)

    def connect(self) -> None:
        """Connects now, so that a wrong URL or password shows at the program's start."""
        wait(self._link.connect())

    async def aconnect(self) -> None:
        """The asyncio twin of `connect`."""
        await wait_async(self._link.connect())

    def send(self, pool: str, body: bytes, **options: Unpack[Options]) -> Receipt:
        """Submits a task whose result nobody wants."""
        return self.send_many(pool, [body], **options)[0]

    async def asend(self, pool: str, body: bytes, **options: Unpack[Options]) -> Receipt:
        """The asyncio twin of `send`."""
        return (await self.asend_many(pool, [body], **options))[0]

    def send_many(
        self, pool: str, bodies: Iterable[bytes], **options: Unpack[Options]
    ) -> list[Receipt]:
        """Like `send`, for many tasks."""
        return self._send("send", Template(pool, options), list(bodies))

    async def asend_many(
        self, pool: str, bodies: Iterable[bytes], **options: Unpack[Options]
    ) -> list[Receipt]:
        """The asyncio twin of `send_many`."""
        return await self._asend("send", Template(pool, options), list(bodies))

    def submit(self, pool: str, body: bytes, **options: Unpack[Options]) -> Handle[bytes]:
        """Submits a task, and gives a handle to await its output."""
        return self.submit_many(pool, [body], **options)[0]

    async def asubmit(self, pool: str, body: bytes, **options: Unpack[Options]) -> Handle[bytes]:
        """The asyncio twin of `submit`."""
        return (await self.asubmit_many(pool, [body], **options))[0]

    def submit_many(
        self, pool: str, bodies: Iterable[bytes], **options: Unpack[Options]
    ) -> list[Handle[bytes]]:
        """Like `submit`, for many tasks. The handles are in the same order."""
        return self._submit(Template(pool, options), list(bodies), bytes)

    async def asubmit_many(
        self, pool: str, bodies: Iterable[bytes], **options: Unpack[Options]
    ) -> list[Handle[bytes]]:
        """The asyncio twin of `submit_many`."""
        return await self._asubmit(Template(pool, options), list(bodies), bytes)

    def submit_for_stream(self, pool: str, body: bytes, **options: Unpack[Options]) -> Receipt:
        """Submits a task whose result outlives this process, and is read with `results`."""
        return self.submit_many_for_stream(pool, [body], **options)[0]

    async def asubmit_for_stream(
        self, pool: str, body: bytes, **options: Unpack[Options]
    ) -> Receipt:
        """The asyncio twin of `submit_for_stream`."""
        return (await self.asubmit_many_for_stream(pool, [body], **options))[0]

    def submit_many_for_stream(
        self, pool: str, bodies: Iterable[bytes], **options: Unpack[Options]
    ) -> list[Receipt]:
        """Like `submit_for_stream`, for many tasks."""
        return self._send("submit_for_stream", Template(pool, options), list(bodies))

    async def asubmit_many_for_stream(
        self, pool: str, bodies: Iterable[bytes], **options: Unpack[Options]
    ) -> list[Receipt]:
        """The asyncio twin of `submit_many_for_stream`."""
        return await self._asend("submit_for_stream", Template(pool, options), list(bodies))

    def results(self) -> Results:
        """Reads the results of `submit_for_stream`, from every client with this name."""
        return Results(wait(self._link.results()))

    async def aresults(self) -> Results:
        """The asyncio twin of `results`."""
        return Results(await wait_async(self._link.results()))

    def cancel(self, pool: str, id: str, *, domain: str | None = None) -> None:
        """Cancels the domain's tasks in `pool` that have this id and were submitted before now."""
        wait(self._cancel(pool, id, domain))

    async def acancel(self, pool: str, id: str, *, domain: str | None = None) -> None:
        """The asyncio twin of `cancel`."""
        await wait_async(self._cancel(pool, id, domain))

    def find(
        self, pool: str, id: str, *, domain: str | None = None, uid: str | None = None
    ) -> TaskRef[bytes]:
        """A handle for the domain's newest task with this id, or for the one with `uid` too."""
        return TaskRef(Origin(self, _or_current(domain), pool, bytes), id, uid)

    def list_tasks(self, pool: str, *, domain: str | None = None) -> TaskList:
        """The domain's running tasks in `pool`, and those next in line."""
        return read_list(wait(self._lookup(pool, _or_current(domain)).list()))

    async def alist_tasks(self, pool: str, *, domain: str | None = None) -> TaskList:
        """The asyncio twin of `list_tasks`."""
        return read_list(await wait_async(self._lookup(pool, _or_current(domain)).list()))

    def __repr__(self) -> str:
        return f"<tds.{type(self).__name__} {self.name!r}>"

    @property
    def _link(self) -> _native.Client:
        _process.prepare()
        return self._native_client

    def _close(self) -> "Pending[object] | None":
        return self._native_client.close()

    def _cancel(self, pool: str, id: str, domain: str | None) -> "Pending[object]":
        return self._link.cancel(_or_current(domain), pool, id)

    def _lookup(self, pool: str, domain: str) -> _native.Lookup:
        return _native.Lookup(self._link, domain, pool)

    def _start(self, call: Call, template: Template, bodies: list[bytes]) -> "Pending[list[Any]]":
        method: Callable[..., Pending[list[Any]]] = getattr(self._link, call)
        return method(in_current_span(template), domain_of(template), bodies)

    def _send(self, call: Call, template: Template, bodies: list[bytes]) -> list[Receipt]:
        return wait(self._start(call, template, bodies))

    async def _asend(self, call: Call, template: Template, bodies: list[bytes]) -> list[Receipt]:
        return await wait_async(self._start(call, template, bodies))

    def _submit(
        self, template: Template, bodies: list[bytes], read_output: Callable[[bytes], R]
    ) -> list[Handle[R]]:
        return self._handles(self._send("submit", template, bodies), template, read_output)

    async def _asubmit(
        self, template: Template, bodies: list[bytes], read_output: Callable[[bytes], R]
    ) -> list[Handle[R]]:
        return self._handles(await self._asend("submit", template, bodies), template, read_output)

    def _handles(
        self, submitted: list[Any], template: Template, read_output: Callable[[bytes], R]
    ) -> list[Handle[R]]:
        origin = Origin(self, domain_of(template), template.pool, read_output)
        return [Handle(task, origin) for task in submitted]


def domain_of(template: Template) -> str:
    return _or_current(template.domain)


def _or_current(domain: str | None) -> str:
    return current_domain() if domain is None else domain
