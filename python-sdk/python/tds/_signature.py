"""A function's arguments as a JSON object by name, and its output as JSON."""

import inspect
import typing
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple

from . import _json
from ._errors import Invalid, InvalidArguments
from ._outcomes import Fail


class Signature:
    """Checks each value on both sides: before it is sent, and when it arrives."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        self._signature = inspect.signature(function)
        hints = self._hints()
        parameters = self._signature.parameters.values()
        kinds = {each.name: _kind(each, hints.get(each.name, Any)) for each in parameters}
        output = hints.get("return", Any)
        for what, kind in [*kinds.items(), ("the output", output)]:
            self._check_kind(what, kind)

        self._defaults = {each.name: _sent_default(each, kinds[each.name]) for each in parameters}
        # A struct binds the arguments of most functions by itself, ten times faster than `inspect`.
        self._is_simple = UNSET not in self._defaults.values() and all(
            each.kind is Parameter.POSITIONAL_OR_KEYWORD for each in parameters
        )
        self._struct = msgspec.defstruct(
            "Arguments",
            [(name, kind, self._defaults[name]) for name, kind in kinds.items()],
            kw_only=not self._is_simple,
            forbid_unknown_fields=True,
        )
        self._bind: Callable[..., Any] = self._struct if self._is_simple else self._bind_any
        self._check_arguments = _json.strict_reader(self._struct)
        self._read_arguments = _json.reader(self._struct, nothing=b"{}")
        self._check_output = _json.strict_reader(output)
        self.read_output = _json.reader(output)

    def write_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bytes:
        try:
            return _json.write_checked(self._bind(*args, **kwargs), self._check_arguments)
        except _json.UNFIT as cause:
            raise InvalidArguments(f"the arguments do not fit {self._name}: {cause}") from None

    def call(self, body: bytes) -> Any:
        """Calls the function with the arguments in `body`."""
        try:
            values = astuple(self._read_arguments(body))
        except _json.UNFIT as cause:
            raise Fail(f"the input does not fit {self._name}: {cause}") from None
        if self._is_simple:
            return self._function(*values)
        given = {name: value for name, value in zip(self._defaults, values) if value is not UNSET}
        bound = self._signature.bind_partial()
        bound.arguments.update(given)
        bound.apply_defaults()
        return self._function(*bound.args, **bound.kwargs)

    def write_output(self, output: Any) -> bytes:
        try:
            return _json.write_checked(output, self._check_output)
        except _json.UNFIT as cause:
            raise Fail(f"the output does not fit {self._name}: {cause}") from None

    def _bind_any(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs).arguments
        # A default that JSON cannot carry stays behind, also when the caller passes it on.
        for name, value in list(given.items()):
            if self._defaults[name] is UNSET and value is self._signature.parameters[name].default:
                del given[name]
        return self._struct(**given)

    def _hints(self) -> dict[str, Any]:
        try:
            return typing.get_type_hints(self._function, include_extras=True)
        except NameError as cause:
            raise Invalid(
                f"the annotations of {self._name} cannot be read: {cause}; "
                "its module must define or import that name when it runs"
            ) from None

    def _check_kind(self, what: str, kind: Any) -> None:
        try:
            _json.strict_reader(kind)
        except (TypeError, NameError) as cause:
            raise Invalid(f"{what} of {self._name} cannot travel as JSON: {cause}") from None


def _kind(parameter: Parameter, hint: Any) -> Any:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return tuple[hint, ...]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return dict[str, hint]
    return hint


def _sent_default(parameter: Parameter, kind: Any) -> Any:
    """A default is sent, for workers in other languages, if it is a constant that fits `kind`.

    Otherwise this gives `UNSET`, and the worker's own function supplies it.
    """
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        return UNSET
    if parameter.default is Parameter.empty:
        return msgspec.NODEFAULT
    try:
        hash(parameter.default)
        fits = _json.strict_reader(kind)(_json.write(parameter.default)) == parameter.default
    except _json.UNFIT:
        return UNSET
    return parameter.default if fits else UNSET
