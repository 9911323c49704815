"""A backend for `django.tasks` that is fair between tenants. docs/django.md is the guide.

    INSTALLED_APPS += ["tds.django"]
    MIDDLEWARE += ["tds.django.DomainMiddleware"]
    TASKS = {"default": {"BACKEND": "tds.django.Backend"}}

`manage.py tds_worker` runs the tasks.
"""

import importlib
from typing import TYPE_CHECKING

from .._frameworks.names import pool_name
from ._middleware import DomainMiddleware

# These need Django 6, and the middleware also serves older projects that use Celery or Dramatiq.
if TYPE_CHECKING:
    from ._backend import Backend, ImmediateBackend
    from ._task import Task
else:

    def __getattr__(name: str) -> object:
        if name in ("Backend", "ImmediateBackend", "Task"):
            return getattr(importlib.import_module(f"{__name__}._backend"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Backend", "DomainMiddleware", "ImmediateBackend", "Task", "pool_name"]
