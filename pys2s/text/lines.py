"""Reads text line by line. Only LF ends a line."""

import codecs
import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pys2s.errors import InputError

_BLOCK_BYTES = 1 << 19
MAX_LINE_BYTES = 1 << 20


def read_blocks(path: Path | None) -> Iterator[list[str]]:
    """The lines of a UTF-8 file, gzipped or not; standard input for `None`.

    Each block holds the lines that have arrived, so a pipe that waits for an answer gets one.
    """
    name = path or "standard input"
    opener: Any = gzip.open if path and path.suffix == ".gz" else open
    with opener(path, "rb") if path else nullcontext(sys.stdin.buffer) as stream:
        number, rest = 1, b""
        while chunk := _read(stream, name):
            *lines, rest = (rest + chunk).split(b"\n")
            if lines:
                yield [_decode(raw, n, name) for n, raw in enumerate(lines, number)]
            number += len(lines)
            if len(rest) > MAX_LINE_BYTES:
                break
        if number == 1 and b"\r" in rest.rstrip(b"\r"):
            raise InputError(f"{name}: lines end in CR alone; save it with LF or CRLF line ends")
        if rest.removeprefix(codecs.BOM_UTF8):
            yield [_decode(rest, number, name)]


def read_lines(path: Path | None) -> list[str]:
    return [line for block in read_blocks(path) for line in block]


def read_pairs(source: Path, target: Path) -> tuple[list[str], list[str]]:
    sources, targets = read_lines(source), read_lines(target)
    if len(sources) != len(targets):
        raise InputError(f"{source} has {len(sources)} lines, but {target} has {len(targets)}")
    return sources, targets


def _read(stream: Any, name: Path | str) -> bytes:
    try:
        return stream.read1(_BLOCK_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}: {error}") from error


def _decode(raw: bytes, number: int, name: Path | str) -> str:
    if len(raw) > MAX_LINE_BYTES:
        raise InputError(f"{name}, line {number}: longer than {MAX_LINE_BYTES} bytes")
    try:
        return raw.decode("utf-8-sig" if number == 1 else "utf-8").rstrip("\r")
    except UnicodeDecodeError as error:
        raise InputError(f"{name}, line {number}: not UTF-8 text; save it as UTF-8") from error
