"""The app that most tests submit to. Handlers and tests signal each other through files."""

import asyncio
import contextvars
import ctypes
import multiprocessing
import os
import subprocess
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec
import pydantic

import tds

app = tds.App(name="shop")
leftover = contextvars.ContextVar("leftover", default="clean")


class Line(msgspec.Struct):
    sku: str
    count: int


class Customer(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, alias="fullName")


@dataclass
class Order:
    id: UUID
    placed: datetime
    customer: Customer
    lines: list[Line]


@app.task(pool="shop")
def add(a: int, b: int = 10) -> int:
    return a + b


@app.task(pool="shop")
async def add_later(a: int, b: int = 10) -> int:
    await asyncio.sleep(0)
    return a + b


@app.task(pool="shop")
def double(order: Order) -> Order:
    order.lines *= 2
    return order


@app.task(pool="shop")
def describe() -> dict[str, Any]:
    cx, seen = tds.current(), leftover.get()
    leftover.set("dirty")
    names = "id uid domain pool attempt priority task_type headers traceparent key cost"
    return {name: getattr(cx, name) for name in names.split()} | {
        "is_at_most_once": cx.is_at_most_once,
        "leftover": seen,
        "process": os.getpid(),
    }


@app.task(pool="shop")
def childs_domain() -> str:
    return describe.submit().result()["domain"]


@app.task(pool="shop")
async def childs_domain_awaited() -> str:
    return (await (await describe.asubmit()).aresult())["domain"]


@app.task(pool="shop")
def stumble(how: str, times: int = 1) -> int:
    attempt = tds.current().attempt
    if attempt > times:
        return attempt
    match how:
        case "retry":
            raise tds.Retry("not yet", delay=0.01)
        case "defer":
            raise tds.Defer(0.01)
        case "fail":
            raise tds.Fail("never")
        case "exit":
            raise SystemExit(3)
        case "output":
            return "text"
    raise KeyError(how)


@app.task(pool="shop")
def charge(units: float, hold: str | None = None) -> None:
    tds.current().report_cost(units)
    if hold:
        raise tds.Defer(3600, hold=hold)


@app.task(pool="shop")
def wait_for(started: Path, go: Path) -> int:
    """It ignores a request to stop."""
    started.write_text(str(os.getpid()))
    while not go.exists():
        time.sleep(0.01)
    return tds.current().attempt


@app.task(pool="shop")
def wait_for_cancel(started: Path, stopped: Path) -> None:
    started.touch()
    tds.current().wait_cancelled()
    stopped.touch()


@app.task(pool="shop")
async def await_cancel(started: Path, stopped: Path) -> None:
    started.touch()
    try:
        await asyncio.Event().wait()
    finally:
        stopped.touch()


@app.task(pool="shop")
def hold_the_lock(seconds: int, started: Path | None = None) -> int:
    if started:
        helper = subprocess.Popen(["sleep", "1000"])
        started.write_text(f"{os.getpid()} {helper.pid}")
    # A call through PyDLL keeps the interpreter lock.
    ctypes.PyDLL(None).sleep(seconds)
    return tds.current().attempt


@app.task(pool="shop")
def crash_once() -> int:
    if tds.current().attempt == 1:
        ctypes.string_at(0)
    return tds.current().attempt


@app.task(pool="shop")
def crash() -> None:
    ctypes.string_at(0)


@app.task(pool="shop")
def fork_and_terminate() -> int | None:
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
    child.start()
    child.terminate()
    child.join()
    return child.exitcode


@app.raw(pool="bytes")
def shout(body: bytes) -> tds.Reply:
    return tds.Reply(body.upper(), "text/plain", "identity", "shouted", {"by": "python"})


@app.raw(pool="bytes", name="unfit")
def unfit_reply(body: bytes) -> tds.Reply:
    return tds.Reply(body, headers={"number": 1})
