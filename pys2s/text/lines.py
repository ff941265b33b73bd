"""Reads text line by line. Only LF ends a line."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pys2s.errors import InputError
from pys2s.text.marks import TOO_MANY_MARKS, has_too_many_marks
from pys2s.text.reader import UNDECODED, Reader, name_of

MAX_LINE_LENGTH = 1 << 20

# Marks where reading more lines would block. All lines before it are then translated at once.
PAUSE: Any = object()


class BadLine(NamedTuple):
    """Stands in for a line that cannot be read."""

    problem: str
    text: str | None = None  # where some of it could be read; see UNDECODED


_TOO_LONG = BadLine(f"is longer than {MAX_LINE_LENGTH:,} characters")


def undecodable(reader: Reader) -> BadLine:
    return BadLine(f"is not {reader.encoding} text: name the file's encoding with --encoding")


def line_blocks(reader: Reader, keeps_ends: bool = False) -> Iterator[list[str | BadLine]]:
    """Yields a file's lines, many at a time. With `keeps_ends`, they keep their ends and any BOM.

    An empty block says that the next read would wait, so a pipe's lines should be answered now.
    """
    bad_bytes = undecodable(reader)

    def checked(line: str, end: str) -> str | BadLine:
        # Files that were joined end to end have a BOM on later lines too.
        bare = line.rstrip("\r").removeprefix("\ufeff")
        if len(bare) > MAX_LINE_LENGTH:
            return _TOO_LONG
        if UNDECODED in bare:
            return bad_bytes._replace(text=line + end) if keeps_ends else bad_bytes
        if keeps_ends:
            return line + end
        return BadLine(TOO_MANY_MARKS) if has_too_many_marks(bare) else bare

    rest = ""  # the start of a line whose end has not been read
    first = True
    skipping = False  # over the remainder of a line that is too long
    for text in reader.chunks:
        if text is None:
            yield []
            continue
        *lines, rest = (rest + text).split("\n")
        if first and (lines or len(rest) > MAX_LINE_LENGTH):
            _check_first_line(lines[0] + "\n" if lines else rest, reader.name)
            first = False
        if skipping and lines:
            lines = lines[1:]
            skipping = False
        block = [checked(line, "\n") for line in lines]
        if len(rest) > MAX_LINE_LENGTH + 1:
            if not skipping:
                block.append(_TOO_LONG)
            rest = ""
            skipping = True
        if block:
            yield block
    if first:
        _check_first_line(rest, reader.name)
    if rest.removeprefix("\ufeff") and not skipping:
        yield [checked(rest, "")]
    reader.finished = reader.at_end


def iterate_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """Yields a file's lines, and raises at the first that cannot be read."""
    lines = itertools.chain.from_iterable(line_blocks(Reader(path, encoding)))
    for number, line in enumerate(lines, 1):
        if isinstance(line, BadLine):
            raise InputError(f"{name_of(path)}, line {number} {line.problem}")
        yield line


def read_lines(path: Path | None, encoding: str = "utf-8") -> list[str]:
    return list(iterate_lines(path, encoding))


def read_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> list[list[str]]:
    """Reads files that go together line for line, and raises if their lengths differ."""
    return aligned(paths, [read_lines(path, encoding) for path in paths])


def aligned(paths: Sequence[Path], texts: list[list[str]]) -> list[list[str]]:
    """Returns the files' texts, and raises if their lengths differ.

    Blank lines at the end of a file do not count where they make it longer than the others.
    """
    shortest = min(map(len, texts))
    for lines in texts:
        if not any(map(str.strip, lines[shortest:])):
            del lines[shortest:]
    for path, lines in zip(paths, texts, strict=True):
        if len(lines) != len(texts[0]):
            raise InputError(f"{paths[0]} has {len(texts[0])} lines, but {path} has {len(lines)}")
    return texts


def _check_first_line(line: str, name: str) -> None:
    """Raises if the first line shows that the file is UTF-16, or ends lines in CR."""
    # Without a BOM, Latin text in UTF-16 is valid UTF-8 with a NUL beside every letter.
    many_nuls = line.count("\0") > max(1, 0.4 * len(line))
    has_utf16_bom = line.startswith(UNDECODED * 2 + line[2:3] + "\0")
    if has_utf16_bom or many_nuls:
        raise InputError(f"{name}, line 1 looks like UTF-16: pass --encoding utf-16")
    if "\r" in line.rstrip("\r") and not line.endswith("\n"):
        raise InputError(f"{name}: lines end in CR alone; save it with LF or CRLF line ends")
