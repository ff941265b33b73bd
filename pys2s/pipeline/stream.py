"""Streams lines through the engine, a window at a time and in order."""

import collections
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, Protocol

from pys2s.pipeline.call import Pending
from pys2s.pipeline.inputs import iterate
from pys2s.results import Translation, checked
from pys2s.text.lines import PAUSE

_WINDOW_CHARACTERS = 1 << 21


class LineTranslator(Protocol):
    """Translates windows of lines with one call's options. A window is a run of lines."""

    @property
    def window(self) -> int:
        """The number of lines to submit at a time."""

    def check_count(self, lines: int) -> None:
        """Raises unless the options that have an entry for each line have this many."""

    def submit(self, lines: Sequence[Any], first_line: int, wait: bool) -> Pending:
        """Starts translating, and returns a function that gives a result for each line."""


...


def translate_all(call: LineTranslator, lines: Iterable[Any]) -> list[Translation]:
    """Returns a result for every line, or raises the error of the first that has none."""
    lines = list(iterate(lines))
    call.check_count(len(lines))
    results = checked(itertools.chain.from_iterable(translate_windows(call, lines)))
    if len(results) != len(lines):
        raise MemoryError  # see translate_windows
    return results


def translate_windows(
    call: LineTranslator, lines: Iterable[Any], first_line: int = 0
) -> Iterator[list[Translation]]:
    """Yields the results of each window of lines, in order."""
    ended = yield from _overlap_windows(call, iter(lines), first_line)
    # Without memory for a traceback, CPython drops the MemoryError, and a generator just ends.
    if not ended:
        raise MemoryError


def _overlap_windows(
    call: LineTranslator, source: Iterator[Any], first_line: int
) -> Generator[list[Translation], None, bool]:
    """Reads and tokenises each window while the one before it decodes. Returns True at the end."""
    submitted: collections.deque[Pending] = collections.deque()
    ended = paused = False
    try:
        while not ended:
            window: list[Any] = []
            failure = None
            try:
                ended, paused = fill_window(window, source, call.window)
            except Exception as error:
                failure = error  # What was read before it is still translated.
            flush = ended or paused or failure is not None
            try:
                submitted.append(call.submit(window, first_line, wait=flush))
            except Exception as error:
                failure, flush = error, True
            first_line += len(window)
            while len(submitted) > (0 if flush else 1):
                yield submitted.popleft()()
            if failure:
                raise failure
    finally:
        # This stops the work on a window that was read ahead, though a traceback keeps the frame.
        submitted.clear()
    return True


def fill_window(window: list[Any], source: Iterator[Any], size: int) -> tuple[bool, bool]:
    """Moves up to `size` lines into `window`. Returns whether the source ended, or paused."""
    characters = 0
    for line in source:
        if line is PAUSE:
            return False, True
        window.append(line)
        characters += len(line) if type(line) is str else 0
        if len(window) == size or characters > _WINDOW_CHARACTERS:
            return False, False
    return True, False
