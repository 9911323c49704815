"""Finding an app by its name."""

import functools
import importlib
import inspect
from pathlib import Path
from typing import Any

from .._app import App
from .._errors import Invalid


def load_app(target: str) -> App:
    """`target` is `module:name`, of an app or of a function that returns one."""
    module_name, _, name = target.partition(":")
    if not all(word.isidentifier() for word in module_name.split(".")):
        raise Invalid(f"{target!r} is not MODULE:APP, such as shop.tasks:app")
    if module_name.endswith(".py") and Path(module_name).is_file():
        raise Invalid(f"name the module and not its file: {module_name[:-3]}:{name or 'app'}")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        # Otherwise it is one of the module's own imports, and the traceback says which.
        if f"{module_name}.".startswith(f"{error.name}."):
            raise Invalid(f"there is no module {module_name} here or on PYTHONPATH") from None
        raise
    try:
        found: Any = functools.reduce(getattr, (name or "app").split("."), module)
    except AttributeError:
        raise Invalid(f"the module {module_name} has nothing named {name or 'app'}") from None
    app = found() if inspect.isroutine(found) else found
    if not isinstance(app, App):
        raise Invalid(f"{target} is a {type(app).__qualname__}, and not a tds.App")
    return app
