"""Reads and decodes a file piece by piece, and notices if it changes meanwhile."""

import codecs
import io
import itertools
import os
import re
import select
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from pys2s.errors import InputError
from pys2s.text import compression

_BLOCK_BYTES = 1 << 17
# Decoding leaves this, which no valid text holds, in place of bytes that make no sense.
UNDECODED = "\udcff"
codecs.register_error("pys2s.mark", lambda error: (UNDECODED, error.end))

# How files that are not text begin, and what to say of each.
_SIGNATURES = {
    rb"\x1f\x8b": "is gzipped: unpack it, or end its name in .gz",
    rb"BZh\d1AY&SY": "is compressed with bzip2: unpack it, or end its name in .bz2",
    rb"\xfd7zXZ": "is compressed with xz: unpack it, or end its name in .xz",
    rb"\x28\xb5\x2f\xfd": "is compressed with Zstandard: unpack it, or end its name in .zst",
    rb"PK\x03\x04": "is a zip archive or an office document, not text",
    rb"%PDF-\d\.\d": "is a PDF, not text",
    rb"PAR1\x15": "is Parquet: end its name in .parquet",
}


def name_of(path: Path | None) -> str:
    """Returns what messages call an input file."""
    return str(path or "standard input")


class _Version(NamedTuple):
    """The parts of a file's status that change when it is written to or replaced."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "_Version":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class Reader:
    """Reads a file, compressed or not; standard input for `None`.

    `on_read` gets the share of a regular file that has been read. Whoever takes lines or records
    from it sets `finished` after handing over the last.
    """

    def __init__(
        self,
        path: Path | None,
        encoding: str = "utf-8",
        on_read: Callable[[float], None] = lambda share: None,
    ) -> None:
        self.path, self.encoding, self.on_read = path, encoding, on_read
        self.name = name_of(path)
        self.at_end = self.finished = False
        self._version: _Version | None = None  # of a regular file, when it was opened
        # The decoded text, piece by piece, with None before a read that would wait.
        self.chunks = self._decoded_chunks()

    def peek(self) -> str:
        """Returns the start of the first line that is not blank, and leaves it to be read again."""
        seen = []
        start = ""
        for chunk in self.chunks:
            seen.append(chunk)
            start = (start + (chunk or "")).lstrip("\ufeff \t\r\n")
            if len(start.rstrip()) > 1 or "\n" in start:
                break
        self.chunks = itertools.chain(seen, self.chunks)
        return start

    def remember_version(self, status: os.stat_result) -> None:
        self._version = _Version.of(status) if stat.S_ISREG(status.st_mode) else None

    def check_unchanged(self) -> None:
        """Raises if the file has been written to, or replaced, since it was opened."""
        path = self.path or Path("/dev/stdin")
        if self._version and path.exists():
            self._check_version(path.stat())

    def _check_version(self, status: os.stat_result) -> None:
        if _Version.of(status) != self._version:
            raise InputError(f"{self.name} changed while it was in use")

    def _decoded_chunks(self) -> Iterator[str | None]:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError as error:
            raise InputError(f"there is no text encoding {self.encoding!r}") from error
        decoder = codecs.getincrementaldecoder(self.encoding)("pys2s.mark")
        with (
            self.path.open("rb") if self.path else nullcontext(sys.stdin.buffer) as file,
            compression.as_named(file, self.path, "rb") as stream,
        ):
            self.remember_version(os.fstat(file.fileno()))
            errors: tuple[type[Exception], ...] = (*compression.errors_of(self.path), UnicodeError)
            is_first = True
            while not self.at_end:
                if not self._version and not select.select([file], [], [], 0)[0]:
                    yield None
                try:
                    chunk = stream.read1(_BLOCK_BYTES)
                    text = decoder.decode(chunk, not chunk)
                except errors as error:
                    self.check_unchanged()
                    raise InputError(f"{self.name}: {error}") from error
                if is_first:
                    self._check_is_text(chunk)
                    is_first = False
                if self._version:
                    self._check_version(os.fstat(file.fileno()))
                    self.on_read(file.tell() / max(self._version.size, 1))
                yield text
                self.at_end = not chunk

    def _check_is_text(self, start: bytes) -> None:
        for signature, problem in _SIGNATURES.items():
            if re.match(signature, start):
                raise InputError(f"{self.name} {problem}")
