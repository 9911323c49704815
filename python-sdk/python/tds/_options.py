"""The options of a task, for type checkers. The native module checks their values."""

from datetime import datetime, timedelta
from typing import Literal, TypeAlias, TypedDict

Priority: TypeAlias = Literal["high", "default", "low"]
Seconds: TypeAlias = float | timedelta


class Options(TypedDict, total=False):
    """What `using()` takes. `None` leaves an option unset."""

    domain: str | None
    """The tenant. The default is `tds.current_domain()`."""
    id: str | None
    """Names the task, for cancelling and finding it. The default is its uid."""
    priority: Priority | None
    """Orders it among its own domain's tasks."""
    delay: Seconds | None
    """Start no sooner than this long after arrival."""
    not_before: datetime | float | None
    """Start no sooner than this."""
    deadline: datetime | float | None
    """Start no attempt after this."""
    cost: float | None
    """The units of a `cost_limit` that an attempt is expected to use."""
    key: str | None
    """What the domain's limits for each key count it under."""
    at_most_once: bool | None
    """Never start it a second time, and fail it when in doubt."""
    reports_start: bool | None
    """With `at_most_once`: its plain AMQP workers send a heartbeat before they start it."""
    unique: str | None
    """While a task of its domain and pool with this text is unfinished, it ends `duplicate`."""
    unique_for: Seconds | None
    """The text stays taken for this long after the task completes."""
    debounce: Seconds | None
    """With `unique`: wait until none has come for this long, and then run the newest."""
    keep_output: bool | None
    """Keep the output while the pool remembers the task, so that `find` can get it."""
    headers: dict[str, str] | None
    """They reach the handler on every attempt."""
    traceparent: str | None
    """A W3C trace context."""
    task_type: str | None
    """Picks the handler in the worker."""
    content_type: str | None
    """The media type of the input."""
    content_encoding: str | None
    """How the input is compressed or encoded."""
