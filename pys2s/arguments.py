"""Declares settings, and checks what callers pass for them.

Settings that are keywords of public functions are declared once, in a `TypedDict`, which is what
editors and type checkers understand. Each entry is `Annotated[type, option(default, help)]`.
`fields_from` makes a dataclass of the same entries, and the command line makes its flags from that.
"""

import copy
import dataclasses
import math
import numbers
import os
import types
from collections.abc import Callable, Mapping
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    Protocol,
    Union,
    get_args,
    get_origin,
)

from pys2s.errors import InputError

File = str | os.PathLike[str]


class Array(Protocol):
    """A numpy array or a torch tensor. Naming torch's type would mean importing torch."""

    def tolist(self) -> object: ...


class Settings:
    """The base of the dataclasses that `fields_from` makes."""

    # Their fields are added at run time, where a type checker cannot see them.
    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

        def __init__(self, **keywords: object) -> None: ...

        def __getattr__(self, name: str) -> Any: ...


def option(default: Any, description: str, *, flag: Any = True, checked: bool = True) -> Any:
    """Returns a dataclass field that has the help of its command-line flag.

    `flag` is False for a setting without one, or the flag's type if that is not the field's.
    Without `checked`, `check_fields` leaves the value to the code that uses it.
    """
    metadata = {"help": description, "flag": flag, "checked": checked}
    return dataclasses.field(default=default, metadata=metadata)


def fields_from[SomeSettings: Settings](
    keywords: type,
) -> Callable[[type[SomeSettings]], type[SomeSettings]]:
    """Makes a class a frozen dataclass, with a field for each entry of a `TypedDict`."""

    def decorate(cls: type[SomeSettings]) -> type[SomeSettings]:
        field_types = {}
        for name, annotation in keywords.__annotations__.items():
            field_types[name], field = get_args(annotation)
            setattr(cls, name, copy.copy(field))
        cls.__annotations__ = field_types
        return dataclasses.dataclass(frozen=True)(cls)

    return decorate


def from_keywords[SomeSettings: Settings](
    kind: type[SomeSettings], keywords: Mapping[str, object]
) -> SomeSettings:
    """Makes settings from a caller's keywords, and names any that does not exist."""
    names = [each.name for each in dataclasses.fields(kind)]
    if unknown := keywords.keys() - names:
        raise InputError(f"there is no option {min(unknown)}; the options are {', '.join(names)}")
    return kind(**keywords)


def check_ranges(settings: object, ranges: dict[str, tuple[float, float]]) -> None:
    """Raises unless each named setting is None or within its lowest and highest value."""
    for name, (low, high) in ranges.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            raise InputError(f"{name} must be from {low} to {high}, not {value}")


def check_fields(instance: Any, error: type[Exception]) -> None:
    """Raises unless each field of a dataclass has a value of its declared type."""
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if field.metadata.get("checked", True) and not fits(value, field.type):
            raise error(f"{field.name} must be {_describe(field.type)}, not {value!r}")


def without_none(**values: Any) -> dict[str, Any]:
    """Returns the keywords that are not None, which leaves the others to their defaults."""
    return {name: value for name, value in values.items() if value is not None}


def plain(value: Any) -> Any:
    """Converts an array or a tensor to lists, or to a number. Anything else stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def fits(value: object, annotation: Any) -> bool:
    """Whether a value has a type. numpy's numbers count as Python's, and NaN as no number."""
    origin, arguments = get_origin(annotation), get_args(annotation)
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
    return isinstance(value, origin or annotation)


def _describe(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "one of " + ", ".join(get_args(annotation))
    if get_origin(annotation) in (Union, types.UnionType):
        choices = [each for each in get_args(annotation) if each is not type(None)]
        return " or ".join(map(_describe, choices))
    if annotation is float:
        return "a finite number"
    return annotation.__name__ if type(annotation) is type else str(annotation)
