"""The work that both apps do, and the ledger in which they note it."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NotRequired, TypedDict

BROKER = os.environ["TDS_BROKER"].split(",")[0]
# How this process uses tds: "package", "recipe", or "direct" for not at all.
ROUTE = os.environ["ROUTE"]
LEDGER = Path("ledger.jsonl")
GATE = Path("gate-is-open")


class Job(TypedDict):
    name: str
    domain: str
    sent: NotRequired[float]
    seconds: NotRequired[float]
    delay: NotRequired[float]
    waits_for_gate: NotRequired[bool]
    fails_once: NotRequired[bool]
    has_child: NotRequired[bool]


def perform(job: Job) -> None:
    start = time.time()
    while job.get("waits_for_gate") and not GATE.exists():
        time.sleep(0.02)
    time.sleep(job.get("seconds", 0))
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps({**job, "start": start, "end": time.time()}) + "\n")


def child_of(job: Job) -> Job:
    return Job(name=job["name"] + "-child", domain=job["domain"])


def send_standard_input(send: Callable[[Job], object]) -> None:
    """Sends each line, a job in JSON, as soon as it comes."""
    for line in sys.stdin:
        job: Job = json.loads(line)
        job["sent"] = time.time()
        send(job)
