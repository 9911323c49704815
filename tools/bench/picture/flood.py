"""Draws docs/flood.svg from a real run: one flood, through a plain queue and through tds.

    python tools/bench/picture/flood.py > docs/flood.svg

It needs pika, and TDS_BROKER set to a broker whose dispatcher has no limits, as with `tds dev`.
Both sides have the same clients and workers, quorum queues and persistent, confirmed tasks.
"""

import json
import os
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pika
from pika.adapters.blocking_connection import BlockingChannel

SLOTS, RUN_SECS = 4, 0.25
NOISY_TASKS, QUIET_TASKS, QUIET_GAP_SECS = 160, 5, 1.5
PATIENCE_SECS = 60

WIDTH, LEFT, RIGHT, PANEL, SLOT_HEIGHT, WAIT_HEIGHT = 880, 145, 24, 170, 15, 9
NOISY, QUIET, INK, FAINT = "#c3c9d6", "#d9480f", "#1b1e2e", "#5c6378"


@dataclass
class Run:
    """One task's times, in seconds."""

    tenant: str
    slot: int
    submitted: float
    started: float
    ended: float


@contextmanager
def open_channel() -> Iterator[BlockingChannel]:
    with pika.BlockingConnection(pika.URLParameters(os.environ["TDS_BROKER"])) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def work(queue: str, slot: int, runs: list[Run], stop: threading.Event) -> None:
    with open_channel() as channel:
        channel.basic_qos(prefetch_count=1)
        for delivery, task, body in channel.consume(queue, inactivity_timeout=0.1):
            if stop.is_set():
                return
            if delivery and delivery.delivery_tag and task and body:
                started = time.monotonic()
                time.sleep(RUN_SECS)
                ended = time.monotonic()
                if task.reply_to:
                    reply = pika.BasicProperties(
                        delivery_mode=2, correlation_id=task.correlation_id
                    )
                    channel.basic_publish("", str(task.reply_to), b"", reply)
                channel.basic_ack(delivery.delivery_tag)
                tenant, submitted = json.loads(body)
                runs.append(Run(tenant, slot, submitted, started, ended))


def measure(uses_tds: bool) -> list[Run]:
    name = f"picture-{secrets.token_hex(4)}"
    queue = f"tds.work.{name}.shared" if uses_tds else name
    runs: list[Run] = []
    stop = threading.Event()

    with open_channel() as channel, ThreadPoolExecutor(SLOTS) as workers:

        def submit(tenant: str) -> None:
            exchange, key = ("tds.tasks", f"{tenant}.{name}.default") if uses_tds else ("", name)
            body = json.dumps([tenant, time.monotonic()]).encode()
            channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2))

        def wait_for(tasks: int) -> None:
            end = time.monotonic() + PATIENCE_SECS
            while len(runs) < tasks:
                if time.monotonic() > end:
                    raise TimeoutError(f"only {len(runs)} of {tasks} tasks have run")
                time.sleep(0.05)

        if not uses_tds:
            arguments = {"x-queue-type": "quorum", "x-expires": PATIENCE_SECS * 1000}
            channel.queue_declare(queue, durable=True, arguments=arguments)
        # With tds, these also create the pool and its worker queue.
        warm_up = 8 * SLOTS
        for _ in range(warm_up):
            submit("warm-up")
        wait_for_queue(queue)
        slots = [workers.submit(work, queue, slot, runs, stop) for slot in range(SLOTS)]
        try:
            wait_for(warm_up)
            runs.clear()
            began = time.monotonic()
            for _ in range(NOISY_TASKS):
                submit("noisy")
            for number in range(1, QUIET_TASKS + 1):
                time.sleep(max(0, began + number * QUIET_GAP_SECS - time.monotonic()))
                submit("quiet")
            wait_for(NOISY_TASKS + QUIET_TASKS)
        finally:
            stop.set()
            for slot in slots:
                slot.result()
    return runs


def wait_for_queue(queue: str) -> None:
    for _ in range(PATIENCE_SECS):
        try:
            with open_channel() as channel:
                channel.queue_declare(queue, passive=True)
                return
        except pika.exceptions.ChannelClosedByBroker:
            time.sleep(1)
    raise TimeoutError(f"{queue} does not exist: is a dispatcher running?")


def text(x: float, y: float, words: str, fill: str = FAINT, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{fill}" {style}>{words}</text>'


def box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def panel(title: str, runs: list[Run], top: int, px_per_sec: float) -> Iterator[str]:
    began = min(run.submitted for run in runs)
    quiet = sorted((run for run in runs if run.tenant == "quiet"), key=lambda run: run.submitted)
    longest = max(run.started - run.submitted for run in quiet)
    waits_top = top + 14
    slots_top = waits_top + QUIET_TASKS * WAIT_HEIGHT + 8

    def x(moment: float) -> float:
        return LEFT + (moment - began) * px_per_sec

    bold = 'font-size="17" font-weight="600"'
    yield text(20, top, title, INK, bold)
    yield text(LEFT, top, f"The quiet tenant waits up to {longest:.1f} s", QUIET, bold)
    yield text(20, waits_top + 27, "Its waits")
    yield text(20, slots_top + 34, f"{SLOTS} worker slots")
    for row, run in enumerate(quiet):
        y = waits_top + row * WAIT_HEIGHT + 4
        yield box(x(run.submitted), y - 1, x(run.started) - x(run.submitted), 2, QUIET)
        yield f'<circle cx="{x(run.submitted):.1f}" cy="{y}" r="3.5" fill="{QUIET}"/>'
    for run in runs:
        fill = QUIET if run.tenant == "quiet" else NOISY
        y = slots_top + run.slot * SLOT_HEIGHT
        yield box(x(run.started), y, x(run.ended) - x(run.started) - 1, SLOT_HEIGHT - 2, fill)


def draw(plain: list[Run], fair: list[Run]) -> Iterator[str]:
    secs = max(
        max(run.ended for run in runs) - min(run.submitted for run in runs)
        for runs in (plain, fair)
    )
    px_per_sec = (WIDTH - LEFT - RIGHT) / secs
    axis = 2 * PANEL + 10
    height = axis + 44
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        ' font-family="system-ui, sans-serif" font-size="13">'
    )
    yield "<!-- Drawn by tools/bench/picture/flood.py. -->"
    yield f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#fff"/>'
    yield from panel("One queue", plain, 32, px_per_sec)
    yield from panel("With tds", fair, 32 + PANEL, px_per_sec)
    for second in range(0, int(secs) + 1, 2):
        yield text(LEFT + second * px_per_sec, axis, f"{second} s", style='text-anchor="middle"')
    for left, fill, words in (
        (LEFT, NOISY, f"A noisy tenant sends {NOISY_TASKS} tasks at once"),
        (LEFT + 310, QUIET, f"A quiet tenant sends one task every {QUIET_GAP_SECS} s"),
    ):
        yield box(left, axis + 15, 16, SLOT_HEIGHT - 2, fill)
        yield text(left + 23, axis + 26, words)
    yield "</svg>"


if __name__ == "__main__":
    print(*draw(measure(uses_tds=False), measure(uses_tds=True)), sep="\n")
