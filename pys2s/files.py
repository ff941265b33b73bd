"""Atomic writes and file locks, so that a kill or a second job cannot corrupt a file."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pys2s.errors import InputError


@contextmanager
def atomic_write(path: Path, draft: Path) -> Iterator[IO[bytes]]:
    """Opens `draft` for writing, then syncs it and renames it to `path`. An error deletes it."""
    try:
        with errors_naming_file(path), draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def errors_naming_file(path: Path) -> Iterator[None]:
    """Adds `path` to an OSError that names no file, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def lock(file: Any, refusal: str) -> None:
    """Locks an open file or folder until it is closed. Raises `refusal` if it is locked already."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(refusal) from None
