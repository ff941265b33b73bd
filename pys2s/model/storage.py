"""What the folders of neural and statistical models share."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.numpy

from pys2s.errors import ModelError
from pys2s.files import errors_naming_file

# Version 1 lacks some config fields, and their defaults are what it meant.
FORMAT_VERSION = 2
PHRASES = "phrases.safetensors"


def is_statistical(folder: Path) -> bool:
    return (folder / PHRASES).is_file()


@contextmanager
def new_folder(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary folder to write in, and renames it to `folder` on success."""
    folder = Path(folder).resolve()
    check_destination(folder)
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    draft.mkdir(parents=True)
    try:
        with errors_naming_file(folder):
            yield draft
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def check_destination(folder: Path) -> None:
    """Refuses a place where saving would fail or replace something."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ModelError(f"{folder} already exists: remove it or choose another name")
    if os.path.ismount(folder):
        raise ModelError(f"{folder} is a mount point: name a new folder inside it")
    parent = next(path for path in folder.resolve().parents if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ModelError(f"cannot write {folder}: {parent} is not a writable folder")


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[Path]:
    """Turns whatever a damaged file causes into a ModelError that names the file."""
    damage: tuple[type[Exception], ...] = (
        ValueError,
        TypeError,
        OSError,
        safetensors.SafetensorError,
        *errors,
    )
    try:
        yield path
    except KeyError as error:
        raise ModelError(f"{path}: the entry {error} is missing") from error
    except damage as error:
        raise ModelError(f"{path}: {error}") from error


def read_document(path: Path) -> dict[str, Any]:
    """Reads a config.json, and refuses a format version that it does not know."""
    document = json.loads(path.read_bytes())
    if document["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ModelError(
            f"format version {document['format_version']!r} is not supported; "
            f"this pys2s reads versions 1 to {FORMAT_VERSION}, so upgrade it for a newer model"
        )
    return document


def write_document(folder: Path, **entries: Any) -> None:
    """Writes the folder's config.json, with the current format version."""
    text = json.dumps({"format_version": FORMAT_VERSION, **entries}, indent=2)
    (folder / "config.json").write_text(text + "\n")
