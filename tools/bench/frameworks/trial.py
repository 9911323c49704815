"""A dispatcher, workers and producers of Celery or Dramatiq, in a directory of their own."""

import argparse
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 120
WORKERS = {
    "celery": "celery -A celery_app worker --without-mingle --without-gossip --concurrency",
    "dramatiq": "dramatiq dramatiq_app --processes 1 --threads",
}

Route = Literal["direct", "recipe", "package"]
Process = subprocess.Popen[str]


class Trial(ExitStack):
    """Its processes end with its `with` block."""

    def __init__(self, options: argparse.Namespace, **environment: str) -> None:
        super().__init__()
        self.options = options
        self.environment = environment
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def start(self, command: list[str], route: Route = "direct") -> Process:
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        environment = {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1", "ROUTE": route}
        process = subprocess.Popen(
            command,
            cwd=self.directory,
            env={**os.environ, **self.environment, **environment},
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.terminate)
        return process

    def start_dispatcher(self, *arguments: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free_port:
            listen = ["--listen", f"127.0.0.1:{free_port.getsockname()[1]}"]
        tds = self.options.tds
        dispatcher = self.start([tds, "serve", *arguments, *listen])
        while subprocess.run([tds, "health", *listen], capture_output=True, check=False).returncode:
            if dispatcher.poll() is not None:
                sys.exit("the dispatcher has ended")
            time.sleep(0.1)

    def start_worker(self, route: Route) -> None:
        command = shlex.split(WORKERS[self.options.framework])
        self.start([sys.executable, "-m", *command, str(self.options.slots)], route)

    def start_producer(self, route: Route) -> Process:
        return self.start([sys.executable, str(HERE / f"{self.options.framework}_app.py")], route)

    def take_ledger(self, count: int) -> list[dict[str, Any]]:
        """Waits until that many jobs are done, and starts a new ledger."""
        ledger = self.directory / "ledger.jsonl"
        ledger.touch()
        done, since = 0, time.monotonic()
        while done < count:
            time.sleep(0.2)
            if (done_now := ledger.read_bytes().count(b"\n")) > done:
                done, since = done_now, time.monotonic()
            elif time.monotonic() - since > PATIENCE_SECONDS:
                sys.exit(f"only {done} of {count} tasks have run")
        entries = [json.loads(line) for line in ledger.read_text().splitlines()]
        ledger.unlink()
        return entries


def send(producer: Process, jobs: Iterable[tuple[str, int]]) -> None:
    """Each job is a domain and its milliseconds."""
    assert producer.stdin
    for domain, run_ms in jobs:
        job = {"name": domain, "domain": domain, "seconds": run_ms / 1000}
        print(json.dumps(job), file=producer.stdin)
    producer.stdin.flush()


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("framework", choices=WORKERS)
    parser.add_argument("--tds", default="tds", type=shutil.which, help="the program")
    parser.add_argument("--slots", type=positive, default=4, help="of each worker")
    options = parser.parse_args()
    if "TDS_BROKER" not in os.environ or not options.tds:
        parser.error("set TDS_BROKER, and put tds on the PATH or name it with --tds")
    options.tds = os.path.abspath(options.tds)
    return options


def print_rows(*rows: tuple[str, str, float, float]) -> None:
    """Each row is a name, a unit, and the figures with and without tds."""
    named = [
        {"name": name, "unit": unit, "tds": tds, "baseline": baseline, "ratio": tds / baseline}
        for name, unit, tds, baseline in rows
    ]
    print(json.dumps({"rows": named}, indent=2))
