"""The noisy scenario on one stock Celery or Dramatiq worker, with and without a passthrough pool.

It needs TDS_BROKER to name a virtual host that nothing else uses, and leaves its queues there.
"""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from trial import HERE, Route, Trial, parse_options, positive, print_rows, send


def run(options: argparse.Namespace, route: Route) -> tuple[float, float]:
    """The quiet domain's p99 wait in ms, and tasks a second while the backlog lasts."""
    with Trial(options, ACKS_LATE="yes") as trial, ThreadPoolExecutor() as threads:
        if route == "recipe":
            trial.start_dispatcher("--config", str(HERE / f"{options.framework}.toml"))
        trial.start_worker("direct")
        noisy, quiet = trial.start_producer(route), trial.start_producer(route)
        for producer in (noisy, quiet):
            send(producer, [("warm-up", options.run_ms)] * options.slots)
        trial.take_ledger(2 * options.slots)

        backlog_seconds = options.backlog * options.run_ms / 1000 / options.slots
        quiet_tasks = max(1, int(backlog_seconds * options.quiet_rate))
        threads.submit(send, noisy, [("noisy", options.run_ms)] * options.backlog)
        for _ in range(quiet_tasks):
            time.sleep(1 / options.quiet_rate)
            send(quiet, [("quiet", options.run_ms)])
        return score(trial.take_ledger(options.backlog + quiet_tasks))


def score(entries: list[dict[str, Any]]) -> tuple[float, float]:
    waits = sorted(job["start"] - job["sent"] for job in entries if job["domain"] == "quiet")
    began = min(job["sent"] for job in entries)
    gone = max(job["end"] for job in entries if job["domain"] == "noisy")
    done = sum(job["end"] <= gone for job in entries)
    return 1000 * waits[math.ceil(0.99 * len(waits)) - 1], done / (gone - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run-ms", type=positive, default=50)
    parser.add_argument("--backlog", type=positive, default=1500)
    parser.add_argument("--quiet-rate", type=positive, default=10, help="tasks a second")
    options = parse_options(parser)
    waits, throughputs = zip(run(options, "recipe"), run(options, "direct"), strict=True)
    print_rows(("wait", "ms of quiet p99 wait", *waits), ("throughput", "tasks/s", *throughputs))


if __name__ == "__main__":
    main()
