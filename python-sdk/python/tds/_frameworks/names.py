"""What a framework's queues and priorities are called in tds."""

import hashlib
import re
from functools import lru_cache

_LONGEST_POOL = 64
_DIGEST_DIGITS = 16
# What no pool's name may have, an @ that would read as an escape, and the one reserved name.
_TO_ESCAPE = re.compile(rb"[^A-Za-z0-9_:@-]|@(?=[0-9A-F]{2})|\A_(?=unrouted\Z)")
_ESCAPED = re.compile(rb"@([0-9A-F]{2})")
# The lowest AMQP priority that RabbitMQ's quorum queues serve first.
_HIGH_IN_RABBITMQ = 5


@lru_cache(maxsize=1024)
def pool_name(queue: str) -> str:
    """The pool for a queue. A byte that no pool's name may have is written `@XX`."""
    name = _TO_ESCAPE.sub(lambda found: b"@%02X" % found[0][0], queue.encode()).decode()
    if len(name) <= _LONGEST_POOL:
        return name
    digest = hashlib.sha256(queue.encode()).hexdigest()[:_DIGEST_DIGITS]
    return f"{name[: _LONGEST_POOL - _DIGEST_DIGITS - 1]}:{digest}"


def queue_name(pool: str) -> str:
    """The queue whose pool it is. For a name that was cut short, another queue with that pool."""
    queue = _ESCAPED.sub(lambda found: bytes([int(found[1], 16)]), pool.encode())
    return queue.decode(errors="replace")


def priority_word(priority: int | None, highest: int | None, usual: int | None = None) -> str:
    """Maps an AMQP priority to one of the three of tds, and never swaps the order of two.

    `highest` is that of the queue, and `usual` that of a task that names none.
    """
    priority = (usual if priority is None else priority) or 0
    if usual:
        return "default" if priority == usual else "high" if priority > usual else "low"
    if highest:
        return "low" if priority == 0 else "high" if 2 * priority >= highest else "default"
    return "high" if priority >= _HIGH_IN_RABBITMQ else "default"
