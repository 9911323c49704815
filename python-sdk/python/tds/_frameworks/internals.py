"""Refuses a version of a framework that no longer has the internals that tds relies on."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name

from .._errors import Error


class UnsupportedVersion(Error):
    """The installed framework is too old, or has changed where tds hooks into it."""


def check_internals(
    framework: str, version: str, oldest: tuple[int, int], expected: Mapping[str, str | None]
) -> None:
    """`expected` has the first parameters of each function, and `None` for any other attribute."""
    installed = f"{framework} {version}"
    if tuple(map(int, version.split(".")[:2])) < oldest:
        raise UnsupportedVersion(
            f"tds needs {framework} {oldest[0]}.{oldest[1]} or later, and this is {installed}"
        )
    for name, parameters in expected.items():
        if not _is_as_expected(name, parameters):
            raise UnsupportedVersion(
                f"tds cannot work with {installed}, in which {name} has changed: "
                f"upgrade tds-tasks, or go back to an earlier {framework}"
            )


def _is_as_expected(name: str, parameters: str | None) -> bool:
    try:
        found = resolve_name(name)
    except (AttributeError, ImportError):
        return False
    if parameters is None:
        return True
    wanted = parameters.split()
    actual = inspect.signature(found).parameters.values()
    # What wraps a function for tracing often takes anything.
    if any(it.kind is it.VAR_POSITIONAL for it in actual):
        return True
    return [it.name for it in actual][: len(wanted)] == wanted
