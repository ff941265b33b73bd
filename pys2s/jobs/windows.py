"""Translates and formats a file's lines or records, a window at a time."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pys2s.formats.choice import Format
from pys2s.formats.records import source_of
from pys2s.formats.rendering import render
from pys2s.options import DecodingOptions
from pys2s.pipeline.stream import LineTranslator, translate_windows
from pys2s.text.lines import PAUSE


class Window(NamedTuple):
    """The formatted output of a run of consecutive lines."""

    outputs: list[str]
    # (truncated, unplaced, error) by index in the window, for the few lines that have any.
    issues: dict[int, tuple[bool, int, str | None]]


# Takes lines, with pauses among them, the number of the first, the options and the format.
Windows = Callable[[Iterable[Any], int, DecodingOptions, Format], Iterator[Window]]


def render_windows(
    open_text: Callable[[DecodingOptions], LineTranslator],
    lines: Iterable[Any],
    first_line: int,
    options: DecodingOptions,
    form: Format,
) -> Iterator[Window]:
    """Yields the formatted translations of the lines, a window at a time."""
    unrendered: collections.deque[Any] = collections.deque()

    def sources() -> Iterator[Any]:
        for line in lines:
            if line is not PAUSE:
                unrendered.append(line)
            yield line if line is PAUSE else source_of(line)

    for results in translate_windows(open_text(options), sources(), first_line):
        outputs = render(
            form, [unrendered.popleft() for _ in results], results, first_line, options
        )
        issues = {
            i: (result.truncated, result.unplaced, result.error)
            for i, result in enumerate(results)
            if result.truncated or result.unplaced or result.error
        }
        first_line += len(results)
        yield Window(outputs, issues)
