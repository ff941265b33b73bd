"""Reads text line by line. Only LF ends a line."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from pys2s.errors import InputError


def read_lines(path: Path | None) -> Iterator[str]:
    """The lines of a UTF-8 file, gzipped or not; standard input for `None`."""
    name = path or "standard input"
    opener = gzip.open if path and path.suffix == ".gz" else open
    with opener(path, "rb") if path else nullcontext(sys.stdin.buffer) as stream:
        try:
            for number, raw in enumerate(stream, 1):
                yield _decode(raw, number, name)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{name}: {error}") from error


def read_pairs(source: Path, target: Path) -> tuple[list[str], list[str]]:
    sources, targets = list(read_lines(source)), list(read_lines(target))
    if len(sources) != len(targets):
        raise InputError(f"{source} has {len(sources)} lines, but {target} has {len(targets)}")
    return sources, targets


def _decode(raw: bytes, number: int, name: Path | str) -> str:
    if number == 1 and not raw.endswith(b"\n") and b"\r" in raw.rstrip(b"\r"):
        raise InputError(f"{name}: lines end in CR alone; save it with LF or CRLF line ends")
    try:
        return raw.decode("utf-8-sig" if number == 1 else "utf-8").rstrip("\r\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{name}, line {number}: not UTF-8 text; save it as UTF-8") from error
