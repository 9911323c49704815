"""A dispatcher and a framework's workers, as a test watches them."""

import json
import os
from pathlib import Path

from support import eventually

HERE = Path(__file__).resolve().parent
EXCHANGES = "exchanges/{vhost}?columns=name"

CONFIG = """
[pools.small]
max_task_size = 4000

[pools.brisk]
heartbeat_timeout = "8s"

[domains.keyed]
max_running_per_key = 1

[domains.metered]
cost_limit = "100/day"
"""


class Fleet:
    def __init__(self, system):
        self.system, self.url, self.dir, self.tds = system, system.url, system.dir, system.tds
        # The tests run a second time with the oldest versions, which PYTHONPATH then has.
        paths = [system.env["PYTHONPATH"], str(HERE), os.environ.get("PYTHONPATH", "")]
        system.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        system.serve(CONFIG)
        eventually(lambda: {"name": "tds.tasks"} in system.api("GET", EXCHANGES), "tds.tasks")

    def entries(self):
        file = self.dir / "ledger.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [json.loads(line) for line in lines]

    def runs(self, name):
        return [entry for entry in self.entries() if entry["name"] == name]

    def run_of(self, name, number=1):
        """Waits for that run of the job to start."""
        eventually(lambda: len(self.runs(name)) >= number, f"run {number} of {name}")
        return self.runs(name)[number - 1]

    def open(self, gate):
        (self.dir / gate).touch()

    def until(self, pool, check, what):
        """Waits until the pool's status passes the check."""

        def passes():
            pools = json.loads(self.tds("status", "--json"))["pools"]
            return any(it["pool"] == pool and check(it) for it in pools)

        eventually(passes, f"{what} in {pool}")

    def until_waits(self, pool, domain, reason):
        def waits(status):
            backlogs = [it.get("backlog") for it in status["domains"] if it["domain"] == domain]
            return any(it and it["waits_for"] == reason for it in backlogs)

        self.until(pool, waits, f"{domain} to wait for {reason}")

    def until_charged(self, pool, domain):
        """A framework stores a result before tds hears what the task has cost."""

        def has_none_in_flight(status):
            backlogs = [it.get("backlog") for it in status["domains"] if it["domain"] == domain]
            return not any(it and it["in_flight"] for it in backlogs)

        self.until(pool, has_none_in_flight, f"the outcomes of {domain}")

    def until_slots(self, pool, slots):
        def has_slots(status):
            return [(it["workers"], it["slots"]) for it in status["groups"]] == [
                (slots and 1, slots)
            ]

        self.until(pool, has_slots, f"one worker with {slots} slots")

    def until_idle(self, pool):
        self.until(pool, lambda it: it["in_flight"] + it["waiting"] == 0, "no task")

    def pause(self, pool, domain):
        self.until(pool, bool, "an owner")
        self.tds("pause", pool, "--domain", domain)

    def dead_letter(self, pool, task_id):
        listed = eventually(lambda: self.tds("dead", "list", pool, "--id", task_id, "--json"))
        return json.loads(listed.splitlines()[0])
