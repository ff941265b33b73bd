"""The `.resume` file, from which a killed job continues."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from pys2s.errors import InputError
from pys2s.files import atomic_write

_LINES_NAMED = 10


@dataclasses.dataclass
class Summary:
    """The counts and the time of a job so far. A row, a record or a cue counts as a line."""

    lines: int = 0
    seconds: float = 0.0
    truncated: int = 0
    unplaced: int = 0
    skipped: int = 0
    # The numbers of the first such lines.
    truncated_lines: list[int] = dataclasses.field(default_factory=list)
    unplaced_lines: list[int] = dataclasses.field(default_factory=list)

    def count(self, line: int, truncated: bool, unplaced: int) -> None:
        """Counts what went wrong in one line's translation."""
        self.truncated += truncated
        self.unplaced += unplaced
        for lines, happened in ((self.truncated_lines, truncated), (self.unplaced_lines, unplaced)):
            if happened and len(lines) <= _LINES_NAMED:
                lines.append(line)

    def __str__(self) -> str:
        rate = self.lines / max(self.seconds, 1e-9)
        noun = "line" if self.lines == 1 else "lines"
        text = f"{self.lines:,} {noun} in {self.seconds:.1f} s"
        text += f" ({rate:,.0f} a second), {self.truncated:,} truncated"
        text += _named(self.truncated_lines)
        if self.unplaced:
            text += f", {self.unplaced:,} pieces of unknown text put at the end"
            text += _named(self.unplaced_lines)
        if self.skipped:
            text += f", {self.skipped:,} skipped"
        return text


def _named(lines: list[int]) -> str:
    numbers = ", ".join(map(str, lines[:_LINES_NAMED]))
    if len(lines) > _LINES_NAMED:
        numbers += ", ..."
    return f" (line {numbers})" if lines else ""


@dataclasses.dataclass
class Journal:
    """A job's progress, with digests of its model, options, input and output.

    It is saved after the output that it describes, so it never claims too much.
    """

    model: str
    options: dict[str, str]
    seed: int | None
    summary: Summary = dataclasses.field(default_factory=Summary)
    records: int = 0  # written so far, with headers and their like
    input_digest: str = ""
    output_digest: str = ""
    output_bytes: int = 0

    @classmethod
    def load(cls, path: Path) -> "Journal":
        try:
            saved = json.loads(path.read_bytes())
            return cls(**saved | {"summary": Summary(**saved["summary"])})
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged: delete it to start again") from error

    def save(self, path: Path) -> None:
        with atomic_write(path, path.with_name(f"{path.name}.new")) as stream:
            stream.write(json.dumps(dataclasses.asdict(self)).encode())

    def change_from(self, saved: "Journal") -> str | None:
        """Returns what differs from the saved job: "the model", an option's name, or None."""
        if self.model != saved.model:
            return "the model"
        names = self.options.keys() | saved.options.keys()
        return min(
            (name for name in names if self.options.get(name) != saved.options.get(name)),
            default=None,
        )


def digest_values(values: dict[str, Any]) -> dict[str, str]:
    """Returns a short hash of each value's `repr`."""
    return {
        name: hashlib.sha256(repr(value).encode()).hexdigest()[:16]
        for name, value in values.items()
    }
