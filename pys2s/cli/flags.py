"""Makes command-line flags from the fields of a dataclass, and checks for repeated ones."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from pys2s.cli.help import CommandWithHelp

Command = Callable[..., None]


class SingleValueCommand(CommandWithHelp):
    """Refuses a file, model or field that is named twice, where the parser would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        assert self.callback
        parameters = inspect.signature(self.callback).parameters
        types = {name: get_args(each.annotation)[:1] for name, each in parameters.items()}
        for option, count in collections.Counter(given).items():
            name = option.name or ""
            names_one = types.get(name) in ((Path,), (Path | None,)) or name in (
                "field",
                "lm",
                "against",
                "destination",
            )
            if count > 1 and names_one:
                ctx.fail(f"{option.opts[0]} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)


def expand_dataclasses(command: Command) -> Command:
    """Replaces each dataclass parameter of a command with one flag for each of its fields."""
    parameters = []
    groups: dict[str, tuple[Any, list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if not dataclasses.is_dataclass(parameter.annotation):
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        fields = [f for f in dataclasses.fields(parameter.annotation) if f.metadata["flag"]]
        groups[name] = (parameter.annotation, [field.name for field in fields])
        for field in fields:
            kind = field.type if field.metadata["flag"] is True else field.metadata["flag"]
            flag: Any = Annotated[kind, typer.Option(help=field.metadata["help"])]
            parameters.append(
                inspect.Parameter(
                    field.name, parameter.KEYWORD_ONLY, default=field.default, annotation=flag
                )
            )

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, (build, names) in groups.items():
            values[name] = build(**{field: values.pop(field) for field in names})
        command(**values)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
