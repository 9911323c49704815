import json
import os
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, task_backends

from ...._command import add_worker_arguments, run_worker
from ...._errors import Error
from ..._backend import Backend
from ..._worker import CHOICE


class Command(BaseCommand):  # type: ignore[misc]
    help = "Runs the tasks of tds.django.Backend. SIGTERM or Ctrl-C lets running tasks finish."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--backend", default=DEFAULT_TASK_BACKEND_ALIAS, help="its name in TASKS")
        add("--queue", action="append", help="may be repeated (default: the backend's QUEUES)")
        add_worker_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        alias = options["backend"]
        if alias not in task_backends or not isinstance(task_backends[alias], Backend):
            raise CommandError(f"TASKS[{alias!r}] must have the BACKEND tds.django.Backend")
        allowed = task_backends[alias].queues
        queues = set(options["queue"] or allowed)
        if not queues:
            raise CommandError("the backend's QUEUES allow any queue, so name some with --queue")
        if allowed and (unknown := queues - allowed):
            raise CommandError(
                f"{min(unknown)!r} is not among the backend's QUEUES: {', '.join(sorted(allowed))}"
            )
        os.environ[CHOICE] = json.dumps([alias, sorted(queues)])
        # The system checks may have opened some, which no task can use.
        connections.close_all()
        try:
            run_worker("tds.django._worker:make_app", options)
        except Error as error:
            raise CommandError(error) from error
