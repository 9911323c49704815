"""What a Celery message would lose on its way through tds, and so carries in a header."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

FRAMEWORK = "celery"
HEADER = "tds_call"


class Call(TypedDict, total=False):
    id: str
    """A retry copies its headers, and is told from any other copy by this."""
    domain: str
    terms: dict[str, Any]
    pool: str
    reply_to: str
    exchange: str
    routing_key: str
    priority: int | None
    priority_word: str


def call_in(headers: Mapping[str, Any] | None) -> Call:
    call = (headers or {}).get(HEADER)
    return cast(Call, call if isinstance(call, dict) else {})


def terms_of(call: Call, task: Any) -> dict[str, Any]:
    """Unless the call says otherwise, only a task that is known to have `acks_late` may run twice."""
    return {"at_most_once": not (task and task.acks_late), **call.get("terms", {})}
