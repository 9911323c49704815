"""`python -m tds`."""

import argparse
import logging
import os
import sys
import threading
from collections.abc import Mapping
from typing import Any

from ._errors import Error, Invalid
from ._operator import Operator
from ._schedules import DECLARED_BY
from ._worker import DEFAULT_SLOTS, Worker
from ._worker.logs import configure_logging
from ._worker.target import load_app

_EXIT_WAIT = 10.0
"""The seconds that the interpreter gets to exit after the drain."""


def add_worker_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--slots", type=int, metavar="N", help=f"tasks at once (default: {DEFAULT_SLOTS})")
    add("--processes", type=int, metavar="N", help="run each task in one of N child processes")
    add("--group", default="shared", metavar="G", help="the group of workers (default: shared)")
    add("--pool", action="append", metavar="P", help="only this pool of the app; may be repeated")
    add(
        "--drain-timeout",
        type=float,
        default=25,
        metavar="SECONDS",
        help="how long running tasks get at shutdown (default: 25)",
    )
    add(
        "--grace",
        type=float,
        default=0.5,
        metavar="SECONDS",
        help="how long a handler may go on after it was told to stop (default: 0.5)",
    )
    add(
        "--log-level",
        type=str.upper,
        choices=["DEBUG", "INFO", "WARNING", "ERROR"],
        default="INFO",
        help="unless the app configures logging itself (default: INFO)",
    )


def run_worker(target: str, arguments: Mapping[str, Any]) -> None:
    """Runs a worker as the whole program. `arguments` are those of `add_worker_arguments`."""
    names = ("slots", "processes", "group", "drain_timeout", "grace")
    worker = Worker(target, pools=arguments["pool"], **{name: arguments[name] for name in names})
    configure_logging(arguments["log_level"])
    slots, processes = arguments["slots"], arguments["processes"]
    if slots and processes and slots != processes:
        logging.getLogger("tds.worker").warning(
            "a process runs one task at a time, so %d run at once", min(slots, processes)
        )
    worker.run()
    # Python waits at exit for the threads that a stopped handler has left behind.
    timer = threading.Timer(_EXIT_WAIT, _exit_now)
    timer.daemon = True
    timer.start()


def _exit_now() -> None:
    logging.getLogger("tds.worker").warning("exiting although some threads are still running")
    os._exit(0)


def _store_schedules(target: str, broker: str | None, prune: bool) -> None:
    app = load_app(target)
    declared = app.schedules()
    names = {(it["domain"], it["name"]) for it in declared}
    with Operator(broker or app._broker) as operator:
        changed = operator.set_schedules(declared).changed
        print(f"schedules declared: {len(declared)}; new or changed: {changed}")
        for schedule in operator.list_schedules():
            keys = schedule.definition
            is_ours = schedule.is_stored and keys.get("headers", {}).get(DECLARED_BY) == app.name
            if not is_ours or (keys["domain"], keys["name"]) in names:
                continue
            if prune:
                operator.delete_schedule(keys["name"], domain=keys["domain"])
            fate = "was deleted" if prune else "still ticks: --prune deletes it"
            print(f"{keys['name']!r} of {keys['domain']!r} is no longer declared, and {fate}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tds")
    commands = parser.add_subparsers(required=True, dest="command")
    about = "Run an app's tasks. SIGTERM or Ctrl-C drains, and a second one stops running tasks."
    worker = commands.add_parser("worker", help="run an app's tasks", description=about)
    about = "Store the schedules that an app declares. The broker's user must be an operator."
    schedules = commands.add_parser("schedules", help="store an app's schedules", description=about)
    for command in (worker, schedules):
        command.add_argument("app", metavar="MODULE:APP", help="a tds.App, such as shop.tasks:app")
    worker.add_argument("--broker", metavar="URL", help="sets TDS_BROKER for the app")
    add_worker_arguments(worker)
    schedules.add_argument("--broker", metavar="URL", help="an operator's (default: the app's)")
    schedules.add_argument(
        "--prune", action="store_true", help="delete those that the app no longer declares"
    )
    arguments = parser.parse_args()
    if arguments.broker:
        os.environ["TDS_BROKER"] = arguments.broker
    try:
        if arguments.command == "worker":
            run_worker(arguments.app, vars(arguments))
        else:
            _store_schedules(arguments.app, arguments.broker, arguments.prune)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Invalid) else 1)
