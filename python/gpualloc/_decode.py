"""Turns the command's JSON into dataclasses, guided by their annotations."""

import dataclasses
import functools
import re
from datetime import datetime
from typing import Any, Callable, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def decode(kind: type[T], value: Any) -> T:
    return cast(T, _decoder(cast(Any, kind))(value))


@functools.cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Union:
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = _decoder(arguments[0])
        return lambda values: [item(value) for value in values]
    if origin is dict:
        entry = _decoder(arguments[1])
        return lambda values: {key: entry(value) for key, value in values.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}
        # A field whose key is a keyword of Python ends in an underscore.
        return lambda values: kind(**{name: field(values.get(name.rstrip("_"))) for name, field in fields.items()})
    return _time if kind is datetime else lambda value: value


def _time(text: str) -> datetime:
    # Python reads at most six decimals.
    text = re.sub(r"(?:\.(\d{1,6})\d*)?Z$", lambda match: f".{match[1] or 0}Z", text)
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z")
