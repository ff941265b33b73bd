"""Declares settings as dataclasses, and checks what callers pass for them."""

import dataclasses
import math
import numbers
import os
import types
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from pys2s.errors import InputError

Fields = TypeVar("Fields")
File = str | os.PathLike[str]


def option(default: Any, description: str, *, flag: Any = True) -> Any:
    """A dataclass field with the help of its command-line flag, whose type may be its own."""
    return dataclasses.field(default=default, metadata={"help": description, "flag": flag})


def check_ranges(settings: object, ranges: dict[str, tuple[float, float]]) -> None:
    for name, (low, high) in ranges.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            raise InputError(f"{name} must be from {low} to {high}, not {value}")


def from_keywords(kind: type[Fields], keywords: dict[str, Any]) -> Fields:
    names = [each.name for each in dataclasses.fields(kind)]  # type: ignore[arg-type]
    if unknown := keywords.keys() - names:
        raise InputError(f"there is no option {min(unknown)}; the options are {', '.join(names)}")
    return kind(**keywords)


def check_fields(instance: Any, error: type[Exception]) -> None:
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if not fits(value, field.type):
            raise error(f"{field.name} must be {_describe(field.type)}, not {value!r}")


def given(**values: Any) -> dict[str, Any]:
    """Those that are not None, which leaves the others to their defaults."""
    return {name: value for name, value in values.items() if value is not None}


def plain(value: Any) -> Any:
    """An array or a tensor as lists, or as a number."""
    return value.tolist() if hasattr(value, "tolist") else value


def fits(value: object, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return True
    if origin is Literal:
        return value in arguments
    if origin in (Union, types.UnionType):
        return any(fits(value, choice) for choice in arguments)
    if origin is tuple:
        return isinstance(value, tuple) and all(fits(item, arguments[0]) for item in value)
    if annotation is int:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if annotation is float:
        return isinstance(value, numbers.Real) and math.isfinite(value)
    return isinstance(value, annotation)


def _describe(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "one of " + ", ".join(get_args(annotation))
    if annotation is float:
        return "a finite number"
    return annotation.__name__ if type(annotation) is type else str(annotation)
