"""Two tenants with 20 ms and 400 ms tasks on Celery or Dramatiq workers, with and without tds.

Each run starts with a backlog, and counts only the time in which both tenants still have one.
Without tds the workers take tasks in the order sent. So the share is compared with tenants that
send equally many tasks, and the throughput with tenants that send the mix that tds runs.

It needs the Python package, and TDS_BROKER to name a virtual host that nothing else uses.
"""

import argparse
from dataclasses import dataclass

from trial import Route, Trial, parse_options, positive, print_rows, send

FAST, SLOW = ("fast", 20), ("slow", 400)
EQUAL_TIME = [FAST] * (SLOW[1] // FAST[1]) + [SLOW]
EQUAL_COUNT = [FAST, SLOW]
# Until every worker has started.
WARM_UP = 0.15


@dataclass(frozen=True)
class Score:
    slow_percent: float
    busy_percent: float


def run(options: argparse.Namespace, route: Route, mix: list[tuple[str, int]]) -> Score:
    slots = options.slots * options.workers
    jobs = mix * max(4, 1000 * options.seconds * slots // sum(run_ms for _, run_ms in mix))
    with Trial(options, ACKS_LATE="yes" if options.acks_late else "") as trial:
        if route == "package":
            trial.start_dispatcher()
        producer = trial.start_producer(route)
        send(producer, jobs)
        producer.communicate()
        if producer.returncode:
            raise SystemExit("the producer has failed")
        for _ in range(options.workers):
            trial.start_worker(route)
        ledger = trial.take_ledger(len(jobs))

    by_domain = [[job for job in ledger if job["domain"] == name] for name, _ in (FAST, SLOW)]
    first = min(job["start"] for job in ledger)
    end = min(max(job["start"] for job in jobs) for jobs in by_domain)
    begin = first + WARM_UP * (end - first)
    fast, slow = (
        sum(max(0, min(job["end"], end) - max(job["start"], begin)) for job in jobs)
        for jobs in by_domain
    )
    return Score(100 * slow / (fast + slow), 100 * (fast + slow) / (slots * (end - begin)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=positive, default=1)
    parser.add_argument("--seconds", type=positive, default=15, help="of each of the three runs")
    late = "Celery's task_acks_late, with a worker_prefetch_multiplier of 1"
    parser.add_argument("--acks-late", action="store_true", help=late)
    options = parse_options(parser)
    # In the order sent, the slow tenant would get two thirds.
    fair = run(options, "package", [*EQUAL_TIME, SLOW])
    same_mix = run(options, "direct", EQUAL_TIME)
    same_count = run(options, "direct", EQUAL_COUNT)
    print_rows(
        ("share", "% of worker time for 400 ms tasks", fair.slow_percent, same_count.slow_percent),
        ("throughput", "% of the slots' time in tasks", fair.busy_percent, same_mix.busy_percent),
    )


if __name__ == "__main__":
    main()
