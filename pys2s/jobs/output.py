"""Output files that cannot be mistaken for whole until they are."""

import gzip
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pys2s.errors import InputError


@contextmanager
def open_output(path: Path | None, inputs: Sequence[Path | None]) -> Iterator[BinaryIO]:
    """Writes `path.partial` and renames it at the end. `None` is standard output, or input."""
    if path is None:
        yield sys.stdout.buffer
        return
    opener: Any = gzip.open if path.suffix == ".gz" else open
    if path.exists() and not path.is_file():
        with opener(path, "wb") as stream:
            yield stream
        return
    final = path.resolve()
    draft = final.with_name(f"{final.name}.partial")
    for source in (source or Path("/dev/stdin") for source in inputs):
        if any(
            file.exists() and source.exists() and file.samefile(source) for file in (final, draft)
        ):
            raise InputError(f"writing {path} would overwrite the input")
    if not final.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    try:
        with opener(draft, "wb") as stream:
            yield stream
    except BaseException:
        if draft.exists() and not draft.stat().st_size:
            draft.unlink()
        raise
    if final.exists():
        draft.chmod(final.stat().st_mode)
    draft.replace(final)
