"""Values as JSON, checked against annotations. msgspec does the work, and pydantic its own types."""

import codecs
import functools
import json
import os
from collections.abc import Callable
from typing import Any

import msgspec

MEDIA_TYPE = "application/json"

UNFIT = (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError)
"""What writing or reading raises for a value that does not fit."""

_MASKED_SECRET = b'"**********"'


def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "__get_pydantic_core_schema__")


@functools.lru_cache(maxsize=1024)
def _adapter(kind: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind)


def _parts(value: Any) -> Any:
    """A pydantic value's fields, or any other float as a plain one."""
    kind: Any = type(value)
    parts = _adapter(kind).dump_python(value) if _is_pydantic(kind) else value
    if type(parts) is not kind:
        return parts
    return float(value) if isinstance(value, float) else None


def _refuse_secret(value: Any) -> Any:
    if hasattr(value, "get_secret_value"):
        raise TypeError(f"a {type(value).__name__} would arrive as asterisks: send its value")
    return _parts(value)


def _write_other(value: Any) -> Any:
    kind: Any = type(value)
    if _is_pydantic(kind):
        text = _adapter(kind).dump_json(value, by_alias=True, round_trip=True)
        if _MASKED_SECRET in text:
            msgspec.to_builtins(value, enc_hook=_refuse_secret)
        return msgspec.Raw(text)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # msgspec takes no subclass of these, such as Django's SafeString or numpy's float64.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"a value of the type {kind.__qualname__} cannot be written as JSON")


def _read_other(kind: Any, value: Any) -> Any:
    if _is_pydantic(kind):
        return _adapter(kind).validate_json(write(value))
    if kind is object:
        return value
    if hasattr(kind, "__fspath__"):
        return kind(value)
    raise TypeError(f"a value of the type {kind!r} cannot be read from JSON")


write: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=_write_other).encode


def write_checked(value: Any, read: Callable[[bytes], Any]) -> bytes:
    """Refuses what `read` would not take, and the floats that would silently become `null`."""
    body = write(value)
    read_back = read(body)
    if b"null" in body and read_back != value:
        json.dumps(msgspec.to_builtins(value, str_keys=True, enc_hook=_parts), allow_nan=False)
    return body


def strict_reader(kind: Any) -> Callable[[bytes], Any]:
    """Reads what `write` wrote. It raises `TypeError` for a type that JSON cannot tell apart."""
    return msgspec.json.Decoder(kind, dec_hook=_read_other).decode


def reader(kind: Any, nothing: bytes = b"null") -> Callable[[bytes], Any]:
    """Also reads a byte-order mark, and takes no bytes or `null` for `nothing`, as others send."""
    read = strict_reader(kind)

    def read_any(body: bytes) -> Any:
        try:
            return read(body)
        except msgspec.DecodeError:
            tidy = body.removeprefix(codecs.BOM_UTF8).strip()
            if tidy == body and tidy not in (b"", b"null"):
                raise
        return read(nothing if tidy in (b"", b"null") else tidy)

    return read_any
