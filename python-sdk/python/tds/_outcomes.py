"""How a handler ends its attempt, other than by returning a plain value."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from . import _native
from ._errors import Invalid
from ._options import Seconds

Hold: TypeAlias = Literal["key", "domain", "pool"]
FailureKind: TypeAlias = Literal["retry", "defer", "fail"]


class Failure(Exception):
    """The base of the exceptions that tell tds what to do with the task."""

    kind: FailureKind

    def __init__(self, reason: object, delay: Seconds | None, hold: Hold | None) -> None:
        super().__init__(reason)
        self.delay = None if delay is None else _native.seconds("delay", delay)
        self.hold = hold
        if hold is not None:
            _native.check_hold(hold)
            if delay is None:
                raise Invalid("a hold lasts as long as the delay, so it needs one")


class Retry(Failure):
    """The attempt failed, and the pool's retry policy applies.

    `delay` replaces the policy's delay. With `hold`, nothing more of the task's key, domain or pool
    starts for that long.
    """

    kind = "retry"

    def __init__(
        self, reason: object = "", *, delay: Seconds | None = None, hold: Hold | None = None
    ) -> None:
        super().__init__(reason, delay, hold)


class Defer(Failure):
    """The task cannot run yet. It runs again after `delay`, and uses no retry.

    With `hold`, nothing more of its key, domain or pool starts until then: the answer to a 429.
    """

    kind = "defer"

    def __init__(self, delay: Seconds, *, hold: Hold | None = None) -> None:
        super().__init__(delay, _native.seconds("delay", delay), hold)


class Fail(Failure):
    """The task failed for good: no retry would help."""

    kind = "fail"

    def __init__(self, reason: object = "") -> None:
        super().__init__(reason, None, None)


@dataclass(frozen=True, slots=True)
class Reply:
    """A raw handler's output with properties and headers, which reach the client."""

    body: bytes
    content_type: str | None = None
    content_encoding: str | None = None
    output_type: str | None = None
    headers: dict[str, str] | None = None
