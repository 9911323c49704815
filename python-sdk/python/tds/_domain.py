"""The tenant that tasks are submitted for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from . import _native
from ._attempt import running

DEFAULT_DOMAIN = "default"

chosen: ContextVar[str | None] = ContextVar("tds_domain", default=None)


@contextmanager
def domain(name: str) -> Iterator[None]:
    """Submits the tasks of the `with` block for this tenant.

    A domain is any text of 1 to 128 bytes without control characters, and needs no registration.
    It is a context variable: asyncio tasks inherit it, and new threads do not.
    """
    _native.check_domain(name)
    token = chosen.set(name)
    try:
        yield
    finally:
        chosen.reset(token)


def current_domain() -> str:
    """The domain of the innermost `tds.domain()`, else of the running task, else `"default"`."""
    if name := chosen.get():
        return name
    attempt = running.get()
    return attempt.domain if attempt else DEFAULT_DOMAIN
