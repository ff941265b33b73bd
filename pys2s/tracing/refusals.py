"""Says why a step cannot be compiled, and at which of its lines."""

import contextlib
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple, NoReturn

import torch

from pys2s.errors import CompileError, Pys2sError

_LIBRARIES = tuple(
    f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parents[1])
)


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}, line {self.line}" + (f": {source}" if source else "")


def user_place() -> Place:
    """Returns the innermost line that is running and is neither torch's nor ours."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


def refusal(cause: str, place: Place | None = None) -> CompileError:
    where = f" ({place})" if place else ""
    return CompileError(f"the step cannot be compiled, because {cause}{where}")


def refuse(cause: str) -> NoReturn:
    """Raises for the line of the step that is running."""
    raise refusal(cause, user_place())


@contextlib.contextmanager
def refusing_errors(cause: str, advice: str) -> Iterator[None]:
    """Turns an error of the step's own code into a refusal."""
    try:
        yield
    except Pys2sError:
        raise
    except Exception as error:
        raise refusal(f"{cause}, with {type(error).__name__}: {error}. {advice}") from error
