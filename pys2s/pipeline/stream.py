"""Streams lines through the engine, a window at a time and in order."""

from collections.abc import Iterable, Iterator
from typing import Any

from pys2s.pipeline.call import Pending
from pys2s.pipeline.text import TextCall
from pys2s.results import Translation

# Stands among the lines where their source would block: all lines before it are then answered.
PAUSE = object()

_WINDOW_CHARACTERS = 1 << 21


def translate_windows(
    call: TextCall, lines: Iterable[Any], first_line: int = 0
) -> Iterator[list[Translation]]:
    """Reads and tokenises each window while the one before it decodes."""
    engine, options = call.call.engine, call.call.options
    batch = engine.batch_size(options.beam_size, options.max_batch_size)
    size = max(batch, engine.backend.window(batch) * len(engine.backends))
    source, ended = iter(lines), False
    pending: Pending = list
    while not ended:
        window: list[Any] = []
        try:
            ended, paused = fill_window(window, source, size)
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
