"""Checks a dataclass's values against its annotations."""

import dataclasses
import math
import numbers
import types
from typing import Any, Literal, Union, get_args, get_origin


def check_fields(instance: Any, error: type[Exception]) -> None:
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if not _fits(value, field.type):
            raise error(f"{field.name} must be {_describe(field.type)}, not {value!r}")


def given(**values: Any) -> dict[str, Any]:
    """Those that are not None, which leaves the others to their defaults."""
    return {name: value for name, value in values.items() if value is not None}


def _fits(value: object, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return True
    if origin is Literal:
        return value in arguments
    if origin in (Union, types.UnionType):
        return any(_fits(value, choice) for choice in arguments)
    if origin is tuple:
        return isinstance(value, tuple) and all(_fits(item, arguments[0]) for item in value)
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
