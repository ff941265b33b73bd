"""Compressed files. A file's name says how it is compressed."""

import bz2
import gzip
import importlib
import lzma
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any


def _zstd() -> Any:
    """Returns the module for Zstandard. Python is built without it where libzstd is missing."""
    return importlib.import_module("compression.zstd")


_OPENERS: dict[str, Callable[[IO[bytes], Any], Any]] = {
    # Without a name or a time in its header, the same text always gives the same bytes.
    ".gz": lambda stream, mode: gzip.GzipFile("", mode, 6, stream, mtime=0),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
    ".zst": lambda stream, mode: _zstd().ZstdFile(stream, mode),
}


def is_compressed(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _OPENERS


def errors_of(path: Path | None) -> tuple[type[Exception], ...]:
    """Returns what reading a damaged file with this name may raise."""
    if path and path.suffix.lower() == ".zst":
        return OSError, EOFError, _zstd().ZstdError
    return OSError, EOFError, zlib.error, lzma.LZMAError


def format_suffix(path: Path | None) -> str:
    """Returns the suffix that says what a file holds, in lower case: `.csv` for `a.CSV.gz`."""
    if path is None:
        return ""
    return Path(path.stem if is_compressed(path) else path).suffix.lower()


def as_named(stream: IO[bytes], path: Path | None, mode: str) -> AbstractContextManager[Any]:
    """Wraps an open file so that it is decompressed or compressed as `path` is named."""
    if path and is_compressed(path):
        return _OPENERS[path.suffix.lower()](stream, mode)
    return nullcontext(stream)
