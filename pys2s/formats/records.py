"""What every format gives a job: records, each with a text to translate."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from pys2s.text.lines import PAUSE, BadLine, line_blocks
from pys2s.text.reader import Reader

# The most characters in a record that spans lines.
MAX_RECORD_LENGTH = 1 << 24


class Record(Protocol):
    """A row, a JSON value or a subtitle. A line of plain text is just a `str` or a `BadLine`."""

    @property
    def source(self) -> str | BadLine | None:
        """The text to translate, why there is none, or None for a null."""

    @property
    def line(self) -> int:
        """Where it starts in the file, from 1."""

    def written(self, added: dict[str, Any] | None) -> str:
        """Returns its output with these fields, the translation first; None if skipped."""


class Verbatim(NamedTuple):
    """A part of a file that is no record, such as a header. It is written as it is."""

    text: str
    line: int = 0
    source: str = ""

    def written(self, added: dict[str, Any] | None) -> str:
        return self.text


class Unreadable(NamedTuple):
    """A record that cannot be parsed, so nothing can be added to it."""

    source: BadLine
    line: int
    text: str = "\n"

    def written(self, added: dict[str, Any] | None) -> str:
        return self.text


def source_of(record: Any) -> str | BadLine:
    return record if isinstance(record, str | BadLine) else record.source or ""


def lines_and_pauses(reader: Reader, keeps_ends: bool = False) -> Iterator[Any]:
    """Yields a file's lines, and `PAUSE` before a read that would wait."""
    for block in line_blocks(reader, keeps_ends):
        yield from block or [PAUSE]


def split_ending(text: str) -> tuple[str, str]:
    """Returns a line without its line end, and that end."""
    bare = text.rstrip("\r\n")
    return bare, text[len(bare) :]


def listed(names: list[str]) -> str:
    """Returns the first names of a record's fields, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:30])
    return shown + ", ..." if len(names) > 30 else shown or "none"
