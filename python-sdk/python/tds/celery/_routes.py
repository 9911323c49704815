"""Finds the queue that the broker would have routed a task to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kombu.entity import Queue

# With quorum queues, Celery sends a countdown here, with its binary digits before the routing key.
_DELAY_EXCHANGE = "celery_delayed_27"
_DELAY_WORDS = 28


@dataclass(frozen=True, slots=True)
class Route:
    queue: Any
    exchange: str
    key: str


def is_for_tds(queue: Any) -> bool:
    """Whether it is no queue of a single worker, such as that of a broadcast."""
    return not (queue.auto_delete or queue.exclusive)


def find_route(app: Any, exchange: Any, key: str | None, declared: Iterable[Any]) -> Route | None:
    """None unless the task is for exactly one queue that workers share."""
    name, key = getattr(exchange, "name", exchange) or "", key or ""
    named = {queue.name: queue for queue in declared if isinstance(queue, Queue)}
    if not name:
        queue = named.get(key) or app.amqp.queues.get(key)
        routes = [Route(queue, name, key)] if queue else []
    else:
        is_delayed = name == _DELAY_EXCHANGE
        key = key.split(".", _DELAY_WORDS)[-1] if is_delayed else key
        routes = [
            Route(queue, bound.name, key)
            for queue in {**app.amqp.queues, **named}.values()
            for bound, pattern in _bindings(queue)
            if (bound.type == "topic" if is_delayed else bound.name == name)
            and _matches(bound.type, pattern, key)
        ]
    is_certain = len({route.queue.name for route in routes}) == 1
    return routes[0] if is_certain and is_for_tds(routes[0].queue) else None


def _bindings(queue: Any) -> list[tuple[Any, str]]:
    return [(it.exchange, it.routing_key or "") for it in [queue, *queue.bindings] if it.exchange]


def _matches(kind: str, pattern: str, key: str) -> bool:
    """Any other kind of exchange may lead to queues that this app does not know."""
    if kind == "topic":
        return bool(_topic(pattern).fullmatch(f".{key}"))
    return kind == "direct" and pattern == key


@lru_cache(maxsize=1024)
def _topic(pattern: str) -> re.Pattern[str]:
    wildcards = {"*": r"\.[^.]*", "#": r"(?:\..*)?"}
    words = pattern.split(".")
    return re.compile("".join(wildcards.get(word, re.escape(f".{word}")) for word in words))
