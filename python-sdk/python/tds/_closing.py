"""The ways to close something that has a connection."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self

from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from ._native import Pending


class Closing(ABC):
    """It closes at the end of a `with` or `async with` block too."""

    @abstractmethod
    def _close(self) -> "Pending[object] | None":
        """`None` if there is nothing to wait for."""

    def close(self) -> None:
        """Closes its connections."""
        if closing := self._close():
            wait(closing)

    async def aclose(self) -> None:
        """The asyncio twin of `close`."""
        if closing := self._close():
            await wait_async(closing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
