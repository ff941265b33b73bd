"""Optional dependencies."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from pys2s.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import in its block into an error that says which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which is missing: pip install 'pys2s[{extra}]'"
        ) from error


def require_torch() -> None:
    """Imports torch, or raises an error that says which extra to install."""
    with needs_extra("torch"):
        importlib.import_module("torch")
