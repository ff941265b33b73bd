"""Splits a line into sentences."""

import re

from pys2s.errors import InputError

_STOP = re.compile("[.!?…。！？।؟]")
_ALPHANUMERIC = re.compile(r"[^\W_]")
# The segmenter ends a sentence at some titles and initials.
_TITLE = re.compile(
    r"(?<![\w'’])(?:[A-ZÀ-Þ]|MM|Mmes?|Mlles?|Me|Mgr|Mrs?|Ms|Drs?|Pr|Prof|Sra?|Ste?|Hr|Fr)\.\s*$"
)
# The segmenter's time grows with the square of its input, so it gets a line in chunks.
_CHUNK_LENGTH = 2000
# The segmenter assumes that white space takes one byte, and panics at any that takes more.
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")


def split_sentences(line: str, language: str | None) -> list[str]:
    """Splits a line into sentences, which add up to the line, spaces included."""
    if not _STOP.search(line, 0, len(line.rstrip()) - 1):
        return [line]
    plain = _WIDE_SPACE.sub(" ", line)
    ends = [0]
    chunk_start = chunk_end = 0
    next_word = _next_word(line, 0)
    while chunk_end < len(line):
        chunk_end = min(chunk_start + _CHUNK_LENGTH, len(line))
        position = chunk_start
        for part in _segment(plain[chunk_start:chunk_end], language or "en")[:-1]:
            found = plain.find(part, position, chunk_end)
            if found >= 0:
                position = found + len(part)
            ending = line[max(ends[-1], position - 12) : position]
            if next_word < position and not _TITLE.search(ending):
                ends.append(position)
                next_word = _next_word(line, position)
        chunk_start = max(position, chunk_start + _CHUNK_LENGTH // 2)
    # What has no word of its own, such as an emoji, stays with the sentence before it.
    if len(ends) > 1 and next_word == len(line):
        ends.pop()
    return [line[first:last] for first, last in zip(ends, [*ends[1:], len(line)], strict=True)]


def _next_word(line: str, start: int) -> int:
    """Returns the index of the first letter or digit from `start` on, or the line's length."""
    found = _ALPHANUMERIC.search(line, start)
    return found.start() if found else len(line)


def _segment(text: str, language: str) -> list[str]:
    """Splits text with sentencex, and turns a panic there into an `InputError`."""
    # Most lines never get here, so most runs save this import.
    import sentencex

    try:
        return list(sentencex.segment(language, text))
    except BaseException as error:
        # A panic in Rust is no `Exception`, and its class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise InputError(
            "cannot be split into sentences: turn split_sentences off for it"
        ) from error


def without_final_marks(sentence: str) -> str:
    """Returns a sentence without the full stop, question mark or exclamation mark at its end."""
    return sentence.rstrip(".!?…。！？ \u00a0\u202f")
