"""The durable stream of a client's results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self

from ._closing import Closing
from ._errors import Closed
from ._options import Seconds
from ._results import Result
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from ._native import Pending


@dataclass(frozen=True, kw_only=True)
class Received(Result):
    """A result from the stream. It comes again unless it is acknowledged."""

    _ack: Callable[[], None] = field(repr=False, compare=False)

    def ack(self) -> None:
        """Removes it from the broker. Call this after acting on it. It does not wait."""
        self._ack()


class Delivery(Protocol):
    def facts(self) -> dict[str, Any] | None: ...
    def ack(self) -> None: ...


class Source(Protocol):
    """The native stream, or the results of eager tasks."""

    def take(self) -> Delivery | None: ...
    def arrival(self) -> "Pending[object]": ...
    def close(self) -> "Pending[object] | None": ...


class Results(Closing):
    """The results of `submit_for_stream`, each at least once, through any outage.

    Iterate over it with `for` or `async for`, inside `with` or `async with`. Readers with the same
    client name share the results. `close` waits until the broker has the acknowledgements.
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    def next(self, timeout: Seconds | None = None) -> Received:
        """Waits for the next result, or raises `Timeout`. Giving up the wait loses nothing."""
        while (received := self._take()) is None:
            wait(self._source.arrival(), timeout)
        return received

    async def anext(self, timeout: Seconds | None = None) -> Received:
        """The asyncio twin of `next`."""
        while (received := self._take()) is None:
            await wait_async(self._source.arrival(), timeout)
        return received

    def _close(self) -> "Pending[object] | None":
        return self._source.close()

    def _take(self) -> Received | None:
        delivery = self._source.take()
        facts = delivery.facts() if delivery else None
        return Received(**facts, _ack=delivery.ack) if delivery and facts else None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Received:
        try:
            return self.next()
        except Closed:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Received:
        try:
            return await self.anext()
        except Closed:
            raise StopAsyncIteration from None
