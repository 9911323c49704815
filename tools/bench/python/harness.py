"""What the programs `with_*.py` share: their arguments, their tasks, and their two clocks.

Each is run as `PROGRAM ROLE COUNT`, and prints `figure TASKS_A_SECOND CPU_MICROSECONDS_A_TASK`.
"""

import asyncio
import base64
import itertools
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

ROLE, COUNT = sys.argv[1], int(sys.argv[2])
BROKER = os.environ["TDS_BROKER"]
REDIS = os.environ.get("REDIS_URL", "")
BATCH = 1000
"""Tasks to a call, or calls at once where a queue has no call for many."""


def texts(count: int = COUNT) -> list[str]:
    """256 bytes each, all different, and as hard to compress as text can be."""
    return [base64.b64encode(os.urandom(192)).decode() for _ in range(count)]


def batches() -> list[list[str]]:
    return [texts(BATCH) for _ in range(COUNT // BATCH)]


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def _report(began: tuple[float, float], count: int) -> None:
    wall, cpu = (end - start for start, end in zip(began, _clocks()))
    # Celery replaces `sys.stdout`.
    os.write(1, f"figure {count / wall} {1e6 * cpu / count}\n".encode())


@contextmanager
def timed() -> Iterator[None]:
    """Times the sending of COUNT tasks. One more must be sent first, to open the connection."""
    began = _clocks()
    yield
    _report(began, COUNT)


async def enqueue(send: Callable[[list[str]], Awaitable[object]]) -> None:
    work = batches()
    await send(texts(1))
    with timed():
        for batch in work:
            await send(batch)


async def enqueue_singly(send: Callable[[str], Awaitable[object]]) -> None:
    await enqueue(lambda batch: asyncio.gather(*map(send, batch)))


def enqueue_in_turn(send: Callable[[str], object]) -> None:
    work = texts()
    send("first")
    with timed():
        for text in work:
            send(text)


def await_the_start() -> None:
    """A worker has imported everything by now, and connects once the tasks are all sent."""
    go = Path(os.environ["BENCH_GO"])
    print("loaded", flush=True)
    while not go.exists():
        time.sleep(0.002)


_handled = itertools.count()
_first: list[tuple[float, float]] = []


def handle(text: str) -> None:
    """The no-op task. The drain is timed from its first call to its last."""
    number = next(_handled)
    if number == 0:
        _first.append(_clocks())
    elif number == COUNT:
        _report(_first[0], COUNT)
        signal.raise_signal(signal.SIGKILL)


async def handle_async(text: str) -> None:
    handle(text)
