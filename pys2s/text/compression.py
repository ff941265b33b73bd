"""Compressed files. A file's name says how it is compressed."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# What reading a damaged file may raise.
ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)

_OPENERS: dict[str, Callable[[IO[bytes], Any], Any]] = {
    # Without a name or a time in its header, the same text always gives the same bytes.
    ".gz": lambda stream, mode: gzip.GzipFile("", mode, 6, stream, mtime=0),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
    ".zst": zstd.ZstdFile,
}


def is_compressed(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _OPENERS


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
