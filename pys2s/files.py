"""Writing that a kill or a second job cannot spoil."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pys2s.errors import InputError


@contextmanager
def replacing(path: Path, draft: Path) -> Iterator[IO[bytes]]:
    """Writes the draft, which takes the path's place once it is on the disk."""
    try:
        with naming(path), draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds a file's name to an error that lacks one, as that of a full disk does."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def lock(file: Any, refusal: str) -> None:
    """Holds an open file or folder until it is closed."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(refusal) from None
