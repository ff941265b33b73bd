"""Streams lines through the engine, a window at a time and in order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from pys2s.pipeline.call import Pending
from pys2s.results import Translation

# Stands among the lines where their source would block: all lines before it are then answered.
PAUSE: Any = object()

_WINDOW_CHARACTERS = 1 << 21


class Windowed(Protocol):
    """One call's options, ready for lines."""

    @property
    def window(self) -> int:
        """How many lines are best given at a time."""

    def submit(self, lines: Sequence[Any], first_line: int, wait: bool) -> Pending: ...


def translate_windows(
    call: Windowed, lines: Iterable[Any], first_line: int = 0
) -> Iterator[list[Translation]]:
    """Reads and tokenises each window while the one before it decodes."""
    source, ended = iter(lines), False
    pending: Pending = list
    while not ended:
        window: list[Any] = []
        try:
            ended, paused = fill_window(window, source, call.window)
            following = call.submit(window, first_line, wait=ended or paused)
        except Exception:
            # What was read before the source failed is not lost.
            yield pending()
            yield call.submit(window, first_line, wait=True)()
            raise
        yield pending()
        pending, first_line = following, first_line + len(window)
        if ended or paused:
            yield pending()
            pending = list


def fill_window(window: list[Any], source: Iterator[Any], size: int) -> tuple[bool, bool]:
    """Returns whether the source has ended, and whether it has paused."""
    characters = 0
    for line in source:
        if line is PAUSE:
            return False, True
        window.append(line)
        characters += len(line) if type(line) is str else 0
        if len(window) == size or characters > _WINDOW_CHARACTERS:
            return False, False
    return True, False
