"""The work that every framework's test app does, and the file in which it notes that."""

import json
import os
import time
from pathlib import Path

import tds


def note(name, directory=".", **facts):
    with open(Path(directory, "ledger.jsonl"), "a") as ledger:
        ledger.write(json.dumps({"name": name, "at": time.time(), **facts}) + "\n")


def work(name, gate=None, cost=None, hold=None, error=None):
    task = tds.current()
    facts = {it: getattr(task, it) for it in ("domain", "pool", "key", "cost", "priority")}
    note(name, pid=os.getpid(), is_from_tds="tds-uid" in task.headers, **facts)
    while gate and not Path(gate).exists():
        time.sleep(0.02)
    if cost is not None:
        task.report_cost(cost)
    if hold:
        task.hold(hold, 3600)
    if error:
        raise ValueError(error)
    return name
