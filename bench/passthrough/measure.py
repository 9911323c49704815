"""The noisy scenario on one stock Celery or Dramatiq worker, with and without tds.

It needs TDS_BROKER to name a virtual host that nothing else uses, and leaves its queues there.
"""

import argparse
import json
import math
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 120
WORKERS = {
    "celery": "celery -A celery_app worker --without-mingle --without-gossip --concurrency",
    "dramatiq": "dramatiq dramatiq_app --processes 1 --threads",
}


class Trial:
    """One worker and two producers, in a directory of their own."""

    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self.options = options
        self.directory = directory

    @contextmanager
    def start(self, command: list[str], uses_tds: bool = False) -> Iterator[subprocess.Popen[str]]:
        environment = {
            "PYTHONPATH": f"{HERE}:{self.directory}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "USES_TDS": "yes" if uses_tds else "",
        }
        with subprocess.Popen(
            command,
            cwd=self.directory,
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def send(self, producer: subprocess.Popen[str], domain: str, count: int) -> None:
        assert producer.stdin
        job = {"name": domain, "domain": domain, "seconds": self.options.run_ms / 1000}
        print(*[json.dumps(job)] * count, sep="\n", file=producer.stdin, flush=True)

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

    def run(self, uses_tds: bool) -> tuple[float, float]:
        """The quiet domain's p99 wait in ms, and tasks a second while the backlog lasts."""
        options, framework = self.options, self.options.framework
        subprocess.run([HERE / "../../scripts/doc-examples", self.directory], check=True)
        with ExitStack() as stack:
            if uses_tds:
                self.start_dispatcher(stack)
            worker = [sys.executable, "-m", *shlex.split(WORKERS[framework]), str(options.slots)]
            stack.enter_context(self.start(worker))
            producer = [sys.executable, str(HERE / f"{framework}_app.py")]
            noisy = stack.enter_context(self.start(producer, uses_tds))
            quiet = stack.enter_context(self.start(producer, uses_tds))
            self.send(noisy, "warm-up", options.slots)
            self.send(quiet, "warm-up", options.slots)
            self.take_ledger(2 * options.slots)

            backlog_seconds = options.backlog * options.run_ms / 1000 / options.slots
            quiet_tasks = max(1, int(backlog_seconds * options.quiet_rate))
            threads = stack.enter_context(ThreadPoolExecutor())
            threads.submit(self.send, noisy, "noisy", options.backlog)
            for _ in range(quiet_tasks):
                time.sleep(1 / options.quiet_rate)
                self.send(quiet, "quiet", 1)
            return score(self.take_ledger(options.backlog + quiet_tasks))

    def start_dispatcher(self, stack: ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free_port:
            listen = ["--listen", f"127.0.0.1:{free_port.getsockname()[1]}"]
        tds, config = self.options.tds, f"{self.options.framework}.toml"
        dispatcher = stack.enter_context(self.start([tds, "serve", "--config", config, *listen]))
        while subprocess.run([tds, "health", *listen], capture_output=True, check=False).returncode:
            if dispatcher.poll() is not None:
                sys.exit("the dispatcher has ended")
            time.sleep(0.1)


def score(entries: list[dict[str, Any]]) -> tuple[float, float]:
    waits = sorted(job["start"] - job["sent"] for job in entries if job["domain"] == "quiet")
    began = min(job["sent"] for job in entries)
    gone = max(job["end"] for job in entries if job["domain"] == "noisy")
    done = sum(job["end"] <= gone for job in entries)
    return 1000 * waits[math.ceil(0.99 * len(waits)) - 1], done / (gone - began)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=WORKERS)
    parser.add_argument("--tds", default="tds", type=shutil.which, help="the program")
    parser.add_argument("--slots", type=positive, default=4)
    parser.add_argument("--run-ms", type=positive, default=50)
    parser.add_argument("--backlog", type=positive, default=1500)
    parser.add_argument("--quiet-rate", type=positive, default=10, help="tasks a second")
    options = parser.parse_args()
    if "TDS_BROKER" not in os.environ or not options.tds:
        parser.error("set TDS_BROKER, and put tds on the PATH or name it with --tds")
    options.tds = os.path.abspath(options.tds)

    scores = []
    for uses_tds in (True, False):
        with tempfile.TemporaryDirectory() as directory:
            scores.append(Trial(options, Path(directory)).run(uses_tds))
    names = [("wait", "ms of quiet p99 wait"), ("throughput", "tasks/s")]
    rows = [
        {"name": name, "unit": unit, "tds": tds, "baseline": baseline, "ratio": tds / baseline}
        for (name, unit), tds, baseline in zip(names, *scores, strict=True)
    ]
    print(json.dumps({"rows": rows}, indent=2))


if __name__ == "__main__":
    main()
