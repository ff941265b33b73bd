"""A limit on combining marks. Normalising a run of them takes time that grows with its square."""

import itertools
import re
import unicodedata

# Unicode's stream-safe text has at most 30 in a row.
MAX_MARKS = 256
TOO_MANY_MARKS = f"has more than {MAX_MARKS} combining marks in a row"
# Marks are neither letters nor spaces, so only such runs need a closer look.
_SYMBOLS = re.compile(r"[^\w\s\x00-\x7f]+")


def has_too_many_marks(text: str) -> bool:
    """Returns whether the text has more than `MAX_MARKS` combining marks in a row."""
    if len(text) <= MAX_MARKS:
        return False
    long_runs = (run for run in _SYMBOLS.findall(text) if len(run) > MAX_MARKS)
    return any(
        is_mark and len(list(characters)) > MAX_MARKS
        for run in long_runs
        for is_mark, characters in itertools.groupby(run, _is_mark)
    )


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")
