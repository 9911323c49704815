"""Django's task with the options of tds, and its form on the wire."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import msgspec
from django import tasks
from django.utils.module_loading import import_string


@dataclass(frozen=True, slots=True, kw_only=True)
class Task(tasks.Task):  # type: ignore[misc]
    domain: str | None = None
    """The tenant. The default is `tds.current_domain()` when the task is enqueued."""
    key: str | int | None = None
    cost: float | None = None
    at_most_once: bool | None = None

    def using(
        self,
        *,
        domain: str | None = None,
        key: str | int | None = None,
        cost: float | None = None,
        at_most_once: bool | None = None,
        **options: Any,
    ) -> Self:
        """Takes Django's own options too."""
        ours = {"domain": domain, "key": key, "cost": cost, "at_most_once": at_most_once}
        task: Self = tasks.Task.using(self, **options)
        changes: dict[str, Any] = {name: it for name, it in ours.items() if it is not None}
        return replace(task, **changes)


class Body(msgspec.Struct, omit_defaults=True):
    """The task's type is the path of its function."""

    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    priority: int = 0
    run_after: datetime | None = None
    enqueued_at: datetime | None = None


def import_task(path: str) -> Any:
    """`None` if the path names something else. It raises `ImportError` if it names nothing."""
    # Importing a program's entry point would run it.
    found = None if "__main__" in path.split(".") else import_string(path)
    return found if isinstance(found, tasks.Task) else None
