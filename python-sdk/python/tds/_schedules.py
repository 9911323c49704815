"""The schedules that an app declares. Only an operator can store them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import Invalid
from ._task import Task

DECLARED_BY = "declared-by"
"""The header with the app's name, by which its stored schedules are told from all others."""

_FOR_ONE_TASK = ("id", "not_before", "deadline", "traceparent", "content_encoding")


@dataclass(frozen=True)
class Declared:
    task: Task[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    keys: dict[str, Any]
    """All of its definition but the body."""

    def definition(self) -> dict[str, Any]:
        """The body is made late, because annotations may name what their module defines later."""
        (body,) = self.task._one(tuple(self.args), dict(self.kwargs))
        return {**self.keys, "body": body.decode()}


def task_keys(task: Task[..., Any], app_name: str) -> dict[str, Any]:
    """A task's pool and options, as the keys of a schedule."""
    options = {name: it for name, it in task._template.options.items() if it is not None}
    for name in _FOR_ONE_TASK:
        if name in options:
            raise Invalid(f"a scheduled task cannot have the option {name}")
    keys = {name: options.pop(name, None) for name in ("domain", "priority", "content_type")}
    keys |= {"pool": task.pool, "type": options.pop("task_type", None)}
    headers = {**options.pop("headers", {}), DECLARED_BY: app_name}
    return {**keys, "headers": headers | _native.task_headers(**options)}
