"""tds, with its default settings and Python's own event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import harness
from harness import COUNT, ROLE

import tds

CALLERS = 64
ROUND_TRIP_CALLERS, ROUND_TRIP_BATCH = 16, 500
"""The tasks in flight, and to a call, of `tds bench throughput`."""

app = tds.App(name="bench")
handler = harness.handle_async if ROLE == "work-async" else harness.handle
task = app.task(pool="bench", name="handle")(handler)


def enqueue() -> None:
    work = [[(text,) for text in batch] for batch in harness.batches()]
    task.send("first")
    with harness.timed():
        for batch in work:
            task.send_many(batch)


def from_threads() -> None:
    work = [harness.texts(COUNT // CALLERS) for _ in range(CALLERS)]
    task.send("first")
    with harness.timed(), ThreadPoolExecutor(CALLERS) as threads:
        list(threads.map(lambda texts: [task.send(text) for text in texts], work))


async def from_coroutines() -> None:
    async def call(texts: list[str]) -> None:
        for text in texts:
            await task.asend(text)

    work = [harness.texts(COUNT // CALLERS) for _ in range(CALLERS)]
    await task.asend("first")
    with harness.timed():
        await asyncio.gather(*map(call, work))


async def round_trips() -> None:
    async def call() -> None:
        for _ in range(COUNT // ROUND_TRIP_BATCH // ROUND_TRIP_CALLERS):
            for handle in await task.asubmit_many(work.pop()):
                await handle.aresult()

    work = [
        [(text,) for text in harness.texts(ROUND_TRIP_BATCH)]
        for _ in range(COUNT // ROUND_TRIP_BATCH)
    ]
    await (await task.asubmit("first")).aresult()
    with harness.timed():
        await asyncio.gather(*(call() for _ in range(ROUND_TRIP_CALLERS)))


match ROLE:
    case "enqueue":
        enqueue()
    case "one":
        harness.enqueue_in_turn(task.send)
    case "threads":
        from_threads()
    case "coroutines":
        asyncio.run(from_coroutines())
    case "results":
        asyncio.run(round_trips())
    case _:
        harness.await_the_start()
        tds.Worker(app).run()
