"""Writes output under a `.partial` name, so that an unfinished file never looks complete."""

import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pys2s.errors import InputError
from pys2s.files import atomic_write, lock
from pys2s.text.compression import as_named, is_compressed

_SIDE_FILES = (".partial", ".partial.new", ".resume", ".resume.new")

# Reads the text that was written, and writes the output file from it.
Conversion = Callable[[IO[bytes], IO[bytes]], None]


def is_stream(path: Path | None) -> bool:
    """Returns whether the output is standard output, a pipe or a device: written directly."""
    if path is None or (path.exists() and not path.is_file()):
        return True
    # These stand for a file that is already open, perhaps to be appended to.
    return str(path.absolute().parent) in ("/dev", "/dev/fd", "/proc/self/fd")


def side_file(path: Path, suffix: str) -> Path:
    """Returns the resolved path with `suffix` appended to its name."""
    final = path.resolve()
    return final.with_name(final.name + suffix)


@contextmanager
def open_output(
    path: Path | None,
    inputs: Sequence[Path | None],
    keep: bool = False,
    convert: Conversion | None = None,
) -> Iterator[IO[bytes]]:
    """Opens `path.partial` for writing, and renames it to `path` at the end.

    Refuses to overwrite any of `inputs`. `None` is standard output, or among them standard input.

    With `keep`, what the partial file holds is left for the caller to cut. It is compressed or
    converted only at the end, so a resumed job gives the same bytes.
    """
    check_not_an_input(path, inputs)
    if path is None:
        yield sys.stdout.buffer
        return
    if is_stream(path):
        with path.open("ab") as file, as_named(file, path, "wb") as stream:
            yield stream
        return
    final = path.resolve()
    draft = side_file(path, ".partial")
    if not final.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    # Renaming over a file asks only the folder's permission, and root needs none at all.
    if final.exists() and not (final.stat().st_mode & 0o222 and os.access(final, os.W_OK)):
        raise InputError(f"cannot write {path}: it is read-only")
    with draft.open("a+b") as stream:
        lock(stream, f"another job is writing {path}")
        if final.exists():
            draft.chmod(final.stat().st_mode | 0o600)
        try:
            if not keep:
                stream.truncate(0)
            yield stream
            stream.flush()
        except BaseException:
            if not draft.stat().st_size and not stream.tell():
                draft.unlink()
            raise
        if is_compressed(path):
            convert = functools.partial(_compress, path)
        _publish(stream, draft, final, convert)


def _compress(path: Path, text: IO[bytes], output: IO[bytes]) -> None:
    with as_named(output, path, "wb") as packer:
        shutil.copyfileobj(text, packer)


def _publish(stream: IO[bytes], draft: Path, final: Path, convert: Conversion | None) -> None:
    """Moves the finished draft to its final name, keeping an existing file's permissions."""
    mode = (final if final.exists() else draft).stat().st_mode
    if convert:
        stream.seek(0)
        with atomic_write(final, side_file(draft, ".new")) as output:
            os.fchmod(output.fileno(), mode)
            convert(stream, output)
        draft.unlink()
    else:
        os.fsync(stream.fileno())
        draft.chmod(mode)
        draft.replace(final)


def check_not_an_input(path: Path | None, inputs: Sequence[Path | None]) -> None:
    """Raises if the output, or one of its side files, is one of the inputs."""
    if path:
        files = [side_file(path, suffix) for suffix in ("", *_SIDE_FILES)]
    else:
        files = [Path("/dev/stdout")]
    for source in (source or Path("/dev/stdin") for source in inputs):
        if source.is_file() and any(file.exists() and file.samefile(source) for file in files):
            raise InputError(f"writing {path or 'standard output'} would overwrite the input")
