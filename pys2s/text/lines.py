"""Reads text line by line. Only LF ends a line."""

import codecs
import gzip
import io
import itertools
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
from pys2s.text.marks import TOO_MANY_MARKS, has_too_many_marks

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
    """Returns what messages call an input file."""
    return str(path or "standard input")


class LineReader:
    """Reads the lines of a file, gzipped or not; of standard input for `None`.

    `on_read` gets the share of a regular file that has been read. `finished` becomes true once the
    last line has been handed over.
    """

    def __init__(
        self,
        path: Path | None,
        encoding: str = "utf-8",
        on_read: Callable[[float], None] | None = None,
    ) -> None:
        self._path, self._encoding, self._on_read = path, encoding, on_read
        self._version: _Version | None = None  # of a regular file, when it was opened
        self._at_end = self.finished = False

    def blocks(self) -> Iterator[list[str | BadLine]]:
        """Yields the lines, many at a time.

        An empty block says that the next read would wait, so a pipe's lines should be answered now.
        """
        undecodable = BadLine(
            f"is not {self._encoding} text: name the file's encoding with --encoding"
        )
        rest = ""  # the start of a line whose end has not been read
        first = True
        skipping = False  # over the remainder of a line that is too long
        for text in self._decoded_chunks():
            if text is None:
                yield []
                continue
            *lines, rest = (rest + text).split("\n")
            if first and (lines or len(rest) > MAX_LINE_LENGTH):
                _check_first_line(lines[0] + "\n" if lines else rest, self._path)
                first = False
            if skipping and lines:
                lines = lines[1:]
                skipping = False
            block = [_clean_line(line, undecodable) for line in lines]
            if len(rest) > MAX_LINE_LENGTH + 1:
                if not skipping:
                    block.append(_TOO_LONG)
                rest = ""
                skipping = True
            if block:
                yield block
        if first:
            _check_first_line(rest, self._path)
        if rest.removeprefix("\ufeff") and not skipping:
            yield [_clean_line(rest, undecodable)]
        self.finished = self._at_end

    def check_unchanged(self) -> None:
        """Raises if the file has been written to, or replaced, since it was opened."""
        path = self._path or Path("/dev/stdin")
        if self._version and path.exists():
            self._check_version(path.stat())

    def _check_version(self, status: os.stat_result) -> None:
        if _Version.of(status) != self._version:
            raise InputError(f"{name_of(self._path)} changed while it was in use")

    def _decoded_chunks(self) -> Iterator[str | None]:
        """Yields the decoded text piece by piece, and None before a read that would wait."""
        try:
            io.TextIOWrapper(io.BytesIO(), self._encoding)
        except LookupError as error:
            raise InputError(f"there is no text encoding {self._encoding!r}") from error
        path = self._path
        decoder = codecs.getincrementaldecoder(self._encoding)("pys2s.mark")
        opener: Any = gzip.open if path and path.suffix == ".gz" else open
        stream: Any
        with opener(path, "rb") if path else nullcontext(sys.stdin.buffer) as stream:
            status = os.fstat(stream.fileno())
            is_file = stat.S_ISREG(status.st_mode)
            self._version = _Version.of(status) if is_file else None
            while not self._at_end:
                if not is_file and not select.select([stream], [], [], 0)[0]:
                    yield None
                try:
                    chunk = stream.read1(_BLOCK_BYTES)
                    text = decoder.decode(chunk, not chunk)
                except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError) as error:
                    self.check_unchanged()
                    raise InputError(f"{name_of(path)}: {error}") from error
                if is_file:
                    self._check_version(os.fstat(stream.fileno()))
                if self._on_read and is_file and status.st_size:
                    self._on_read(os.lseek(stream.fileno(), 0, os.SEEK_CUR) / status.st_size)
                yield text
                self._at_end = not chunk


class _Version(NamedTuple):
    """The parts of a file's status that change when it is written to or replaced."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "_Version":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


def iterate_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """Yields a file's lines, and raises at the first that cannot be read."""
    lines = itertools.chain.from_iterable(LineReader(path, encoding).blocks())
    for number, line in enumerate(lines, 1):
        if isinstance(line, BadLine):
            raise InputError(f"{name_of(path)}, line {number} {line.problem}")
        yield line


def read_lines(path: Path | None, encoding: str = "utf-8") -> list[str]:
    return list(iterate_lines(path, encoding))


def read_aligned(paths: Sequence[Path], encoding: str = "utf-8") -> list[list[str]]:
    """Reads files that go together line for line, and raises if their lengths differ.

    Blank lines at the end of a file do not count where they make it longer than the others.
    """
    texts = [read_lines(path, encoding) for path in paths]
    shortest = min(map(len, texts))
    for lines in texts:
        if not any(map(str.strip, lines[shortest:])):
            del lines[shortest:]
    for path, lines in zip(paths, texts, strict=True):
        if len(lines) != len(texts[0]):
            raise InputError(f"{paths[0]} has {len(texts[0])} lines, but {path} has {len(lines)}")
    return texts


def _check_first_line(line: str, path: Path | None) -> None:
    """Raises if the first line shows that the file is gzipped, is UTF-16, or ends lines in CR."""
    if line.startswith("\x1f" + _UNDECODED):
        raise InputError(f"{name_of(path)} is gzipped: unpack it, or end its name in .gz")
    # Without a BOM, Latin text in UTF-16 is valid UTF-8 with a NUL beside every letter.
    many_nuls = line.count("\0") > max(1, 0.4 * len(line))
    has_utf16_bom = line.startswith(_UNDECODED * 2 + line[2:3] + "\0")
    if has_utf16_bom or many_nuls:
        raise InputError(f"{name_of(path)}, line 1 looks like UTF-16: pass --encoding utf-16")
    if "\r" in line.rstrip("\r") and not line.endswith("\n"):
        raise InputError(
            f"{name_of(path)}: lines end in CR alone; save it with LF or CRLF line ends"
        )


def _clean_line(line: str, undecodable: BadLine) -> str | BadLine:
    """Returns a line without its CR and BOM, or a `BadLine` if it cannot be used."""
    # Files that were joined end to end have a BOM on later lines too.
    line = line.rstrip("\r").removeprefix("\ufeff")
    if len(line) > MAX_LINE_LENGTH:
        return _TOO_LONG
    if _UNDECODED in line:
        return undecodable
    return BadLine(TOO_MANY_MARKS) if has_too_many_marks(line) else line
