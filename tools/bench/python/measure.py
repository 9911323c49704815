"""Compares the Python package with other Python task queues. `run` installs them and calls this.

Tasks are no-ops of 256 B. Each trial has one client process, one worker process, and a virtual host
or a Redis of its own. RabbitMQ has quorum queues and confirms, and Redis has `appendfsync always`.
"""

import argparse
import json
import re
import socket
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from support import Broker, System

HERE = Path(__file__).resolve().parent
ON_REDIS = ("chasquimq", "ardiq")
TASKS = {
    "tds": 320_000,
    "chasquimq": 100_000,
    "ardiq": 40_000,
    "repid": 15_000,
    "taskiq": 15_000,
    "dramatiq": 6_000,
    "celery": 6_000,
}
"""About as many as each handles in a few seconds."""


class Figure(NamedTuple):
    rate: float
    cpu_us: float
    """The processor time of the Python process for each task."""


def figure_of(process: Any) -> Figure:
    process.wait_for("figure ")
    return Figure(*map(float, re.findall(r"figure (\S+) (\S+)", process.output)[0]))


class Bench:
    def __init__(self, broker: Any, scale: float) -> None:
        self._broker, self._scale = broker, scale

    @contextmanager
    def trial(self, queue: str) -> Iterator[Any]:
        with tempfile.TemporaryDirectory() as directory:
            system = System(self._broker, directory)
            # The package that is measured is the installed one.
            system.env.update(PYTHONPATH="", BENCH_GO=str(system.dir / "go"))
            try:
                if queue in ON_REDIS:
                    start_redis(system)
                elif queue == "tds":
                    system.serve("[pools.bench]").wait_for("took the pool")
                else:
                    system.api("PUT", "vhosts/{vhost}", {"default_queue_type": "quorum"})
                yield system
            except AssertionError:
                print(system.logs(), file=sys.stderr)
                raise
            finally:
                system.close()
                # What is left in its queues would otherwise cost the next trial.
                system.api("DELETE", "vhosts/{vhost}")

    def count(self, tasks: int, step: int = 1000) -> str:
        return str(max(round(tasks * self._scale / step), 1) * step)

    def enqueue_then_drain(self, queue: str, role: str = "work") -> tuple[Figure, Figure]:
        program, count = HERE / f"with_{queue}.py", self.count(TASKS[queue])
        with self.trial(queue) as system:
            worker = system.python(program, role, count)
            worker.wait_for("loaded")
            enqueued = figure_of(system.python(program, "enqueue", count))
            (system.dir / "go").touch()
            return enqueued, figure_of(worker)

    def sends(self, role: str, tasks: int) -> Figure:
        with self.trial("tds") as system:
            return figure_of(system.python(HERE / "with_tds.py", role, self.count(tasks, 64)))

    def round_trips(self) -> Figure:
        with self.trial("tds") as system:
            (system.dir / "go").touch()
            system.python(HERE / "with_tds.py", "work", "-1")
            count = self.count(TASKS["tds"], 8000)
            return figure_of(system.python(HERE / "with_tds.py", "results", count))

    def rust_round_trips(self) -> float:
        with self.trial("rust") as system:
            system.env["TDS_BROKER_MANAGEMENT"] = system.management
            arguments = ["bench", "throughput", "--rows", "sdk", "--time", "3s", "--json"]
            return float(json.loads(system.tds(*arguments))["rows"][0]["tds"])

    def import_ms(self) -> float:
        source = "import time; t = time.perf_counter(); import tds; print(time.perf_counter() - t)"
        with self.trial("import") as system:
            runs = [float(system.python("-c", source).succeeds()) for _ in range(5)]
        return 1000 * statistics.median(runs)


def start_redis(system: Any) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    server = system.start("redis-server", "--bind", "127.0.0.1", "--port", port, *durable)
    server.wait_for("Ready to accept connections")
    system.env["REDIS_URL"] = f"redis://127.0.0.1:{port}"


def one_after_the_other(enqueue: Figure, drain: Figure) -> float:
    return 1 / (1 / enqueue.rate + 1 / drain.rate)


def measure(bench: Bench, peers: list[str]) -> None:
    print("| Queue | Enqueue | Drain | One after the other | Client µs | Worker µs |")
    print("| --- | --- | --- | --- | --- | --- |")

    def row(name: str, queue: str, role: str = "work") -> tuple[Figure, Figure]:
        enqueue, drain = bench.enqueue_then_drain(queue, role)
        rates = (enqueue.rate, drain.rate, one_after_the_other(enqueue, drain))
        cells = [f"{it:,.0f}" for it in rates] + [f"{it.cpu_us:.1f}" for it in (enqueue, drain)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        return enqueue, drain

    with_sync = row("tds, sync handler", "tds")
    with_async = row("tds, async handler", "tds", "work-async")
    others = {peer: row(peer, peer) for peer in peers}

    def fastest(rate: Callable[[Figure, Figure], float]) -> tuple[str, float]:
        return max(((peer, rate(*it)) for peer, it in others.items()), key=lambda it: it[1])

    def compare(what: str, rate: float, other: tuple[str, float], goal: float) -> None:
        against = f"{other[0]}, {other[1]:,.0f}"
        print(
            f"| {what} | {rate:,.0f} | {against} | {rate / other[1]:.2f}× | {goal}× |", flush=True
        )

    print("\n| Tasks a second | tds | Against | Ratio | Goal |\n| --- | --- | --- | --- | --- |")
    both, drain = one_after_the_other(*with_sync), fastest(lambda _, drain: drain.rate)
    one_at_a_time = ("celery", others["celery"][0].rate)
    compare("`send_many`, then drain", both, fastest(one_after_the_other), 2.5)
    compare("The same", both, ("celery", one_after_the_other(*others["celery"])), 30)
    compare("Drain, sync handler", with_sync[1].rate, drain, 2)
    compare("Drain, async handler", with_async[1].rate, drain, 2)
    rust = ("the Rust SDKs", bench.rust_round_trips())
    compare("`submit_many`, every result awaited", bench.round_trips().rate, rust, 0.4)
    compare("One `send` at a time", bench.sends("one", 6000).rate, one_at_a_time, 1)
    for callers in ("threads", "coroutines"):
        compare(f"`send` from 64 {callers}", bench.sends(callers, 40_000).rate, one_at_a_time, 5)
    print(f"\n`import tds` takes {bench.import_ms():.0f} ms. The goal is under 100 ms.")


def main() -> None:
    peers = [queue for queue in TASKS if queue != "tds"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="besides Celery")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of tasks")
    options = parser.parse_args()
    broker = Broker()
    try:
        measure(Bench(broker, options.scale), list(dict.fromkeys([*options.peers, "celery"])))
    finally:
        broker.close()


if __name__ == "__main__":
    main()
