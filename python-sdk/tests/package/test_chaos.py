"""The chaos run, with a client and workers in Python beside the others."""

import json
import sys

import pytest

from support import TDS


@pytest.mark.timeout(700)
def test_python_clients_and_workers_lose_no_task_and_break_no_limit(system):
    faults = "kill-worker,stop-worker,cut-connections,kill-dispatcher"
    arguments = f"--seed 2 --tasks 3000 --faults 6 --only {faults} --json".split()
    run = system.start(TDS, "bench", "chaos", "--python", sys.executable, *arguments)
    assert run.wait(600) == 0, run.output
    report = json.loads(run.output[run.output.index("\n{") :])
    figures = {row["name"]: row["tds"] for row in report["rows"]}
    assert (figures["faults"], figures["lost"]) == (6, 0)
    assert figures["from-python"] >= 3000 // 25 and figures["run-by-python"] > 0
