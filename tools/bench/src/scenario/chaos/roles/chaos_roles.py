"""The Python client and workers of a chaos run. python.rs starts them, and ledger.rs reads them."""

import asyncio
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import tds

T = TypeVar("T")

WORKLOAD = json.loads(os.environ["CHAOS_WORKLOAD"])


def now() -> int:
    return time.time_ns() // 1000


_file = Path(__file__).with_name(f"{os.getpid()}-{now()}.ledger")
_ledger = os.open(_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def note(*words: object) -> None:
    os.write(_ledger, f"{' '.join(map(str, words))}\n".encode())


def persist(call: Callable[[], T]) -> T:
    """A process may start while the broker is down."""
    while True:
        try:
            return call()
        except tds.BrokerError as error:
            print(error, file=sys.stderr)
            time.sleep(0.2)


def start(task: str) -> tuple[int, float]:
    """When it started, and how long it runs."""
    kind, number = map(int, task.split("-"))
    pattern = WORKLOAD["behaviours"][kind]
    is_flaky, seconds, cost = pattern[number % len(pattern)]
    if cost is not None:
        tds.current().report_cost(cost)
    if is_flaky and tds.current().attempt == 1:
        raise tds.Retry("flaky")
    started = now()
    note("started", task, started, "python")
    return started, seconds


def work(body: bytes) -> str:
    started, seconds = start(body.decode())
    tds.current().wait_cancelled(seconds)
    return f"{body.decode()} {started} {now()}"


async def work_async(body: bytes) -> str:
    started, seconds = start(body.decode())
    await asyncio.sleep(seconds)
    return f"{body.decode()} {started} {now()}"


app = tds.App(name="python", timeout=600, pack_stream=True)
for place, pool in enumerate(WORKLOAD["pools"]):
    app.raw(pool=pool)(work_async if place % 2 else work)


def receive() -> None:
    try:
        for result in persist(app.results):
            output = result.body.decode()
            note("result", result.id, now(), WORKLOAD["submitter"], result.status, output)
            result.ack()
    finally:
        os._exit(1)


async def submit(tasks: list[tuple[str, str, str, bool]]) -> None:
    await asyncio.gather(
        *(
            app.asubmit_for_stream(pool, task.encode(), id=task, domain=domain, at_most_once=once)
            for task, pool, domain, once in tasks
        )
    )


def client() -> None:
    threading.Thread(target=receive, daemon=True).start()
    for line in sys.stdin:
        try:
            asyncio.run(submit(json.loads(line)))
            print("confirmed", flush=True)
        except tds.Error as error:
            print(repr(error), flush=True)


if __name__ == "__main__":
    match sys.argv[1]:
        case "client":
            client()
        case "threads":
            persist(lambda: tds.Worker(app, slots=WORKLOAD["slots"]).run())
        case "processes":
            persist(lambda: tds.Worker(f"{Path(__file__).stem}:app", processes=2).run())
