"""Reads text line by line. Only LF ends a line."""

import codecs
import gzip
import io
import os
import select
import stat
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from pys2s.errors import InputError

MAX_LINE_LENGTH = 1 << 20
_BLOCK_BYTES = 1 << 17
# Decoding leaves this, which no valid text holds, in place of bytes that make no sense.
_UNDECODED = "\udcff"
codecs.register_error("pys2s.mark", lambda error: (_UNDECODED, error.end))


class BadLine(NamedTuple):
    """Stands in for a line that cannot be read."""

    problem: str


_TOO_LONG = BadLine(f"is longer than {MAX_LINE_LENGTH:,} characters")


def name_of(path: Path | None) -> str:
    return str(path or "standard input")


def read_blocks(
    path: Path | None, encoding: str = "utf-8", on_read: Callable[[float], None] | None = None
) -> Iterator[list[str | BadLine]]:
    """The lines of a file, gzipped or not; of standard input for `None`.

    An empty block says that the next read would wait, so a pipe's lines should be answered now.
    `on_read` hears what share of a regular file has been read.
    """
    undecodable = BadLine(f"is not {encoding} text: name the file's encoding with --encoding")
    rest, first, skipping = "", True, False
    for text in _read_text(path, encoding, on_read):
        if text is None:
            yield []
            continue
        *lines, rest = (rest + text).split("\n")
        if first and (lines or len(rest) > MAX_LINE_LENGTH):
            _check_opening(lines[0] + "\n" if lines else rest, path)
            first = False
        if skipping and lines:
            skipping, lines = False, lines[1:]
        block = [_checked(line, undecodable) for line in lines]
        if len(rest) > MAX_LINE_LENGTH + 1:
            block += [] if skipping else [_TOO_LONG]
            rest, skipping = "", True
        if block:
            yield block
    if first:
        _check_opening(rest, path)
    if rest.removeprefix("\ufeff") and not skipping:
        yield [_checked(rest, undecodable)]


def iterate_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    lines = (line for block in read_blocks(path, encoding) for line in block)
    for number, line in enumerate(lines, 1):
        if isinstance(line, BadLine):
            raise InputError(f"{name_of(path)}, line {number} {line.problem}")
        yield line


def read_lines(path: Path | None, encoding: str = "utf-8") -> list[str]:
    return list(iterate_lines(path, encoding))


def read_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> list[list[str]]:
    """The lines of files that go together line for line."""
    texts = [read_lines(path, encoding) for path in paths]
    for path, lines in zip(paths, texts, strict=True):
        if len(lines) != len(texts[0]):
            raise InputError(f"{paths[0]} has {len(texts[0])} lines, but {path} has {len(lines)}")
    return texts


def _read_text(
    path: Path | None, encoding: str, on_read: Callable[[float], None] | None
) -> Iterator[str | None]:
    """Gives None before a read that would wait."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError as error:
        raise InputError(f"there is no text encoding {encoding!r}") from error
    decoder = codecs.getincrementaldecoder(encoding)("pys2s.mark")
    opener: Any = gzip.open if path and path.suffix == ".gz" else open
    stream: Any
    with opener(path, "rb") if path else nullcontext(sys.stdin.buffer) as stream:
        status = os.fstat(stream.fileno())
        while True:
            if not stat.S_ISREG(status.st_mode) and not select.select([stream], [], [], 0)[0]:
                yield None
            try:
                chunk = stream.read1(_BLOCK_BYTES)
                text = decoder.decode(chunk, not chunk)
            except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError) as error:
                raise InputError(f"{name_of(path)}: {error}") from error
            if on_read and stat.S_ISREG(status.st_mode) and status.st_size:
                on_read(os.lseek(stream.fileno(), 0, os.SEEK_CUR) / status.st_size)
            yield text
            if not chunk:
                return


def _check_opening(line: str, path: Path | None) -> None:
    """Faults of the whole file, which its first line shows."""
    if line.startswith("\x1f" + _UNDECODED):
        raise InputError(f"{name_of(path)} is gzipped: unpack it, or end its name in .gz")
    # Without a BOM, Latin text in UTF-16 is valid UTF-8 with a NUL beside every letter.
    if line.startswith(_UNDECODED * 2 + line[2:3] + "\0") or line.count("\0") > max(
        1, 0.4 * len(line)
    ):
        raise InputError(f"{name_of(path)}, line 1 looks like UTF-16: pass --encoding utf-16")
    if "\r" in line.rstrip("\r") and not line.endswith("\n"):
        raise InputError(
            f"{name_of(path)}: lines end in CR alone; save it with LF or CRLF line ends"
        )


def _checked(line: str, undecodable: BadLine) -> str | BadLine:
    # Files that were joined end to end have a BOM on later lines too.
    line = line.rstrip("\r").removeprefix("\ufeff")
    return _TOO_LONG if len(line) > MAX_LINE_LENGTH else undecodable if _UNDECODED in line else line
