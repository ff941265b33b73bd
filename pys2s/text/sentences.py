"""Splits a line into sentences."""

import re

_STOP = re.compile("[.!?…。！？।؟]")
# The segmenter ends a sentence at some titles and initials.
_TITLE = re.compile(
    r"(?<![\w'’])(?:[A-ZÀ-Þ]|MM|Mmes?|Mlles?|Me|Mgr|Mrs?|Ms|Drs?|Pr|Prof|Sra?|Ste?|Hr|Fr)\.\s*$"
)
# The segmenter's time grows with the square of its input, so it gets a line in pieces.
_PIECE = 2000


def split_sentences(line: str, language: str | None) -> list[str]:
    """The parts add up to the line, spaces included."""
    if not _STOP.search(line, 0, len(line.rstrip()) - 1):
        return [line]
    # Most lines never get here, so most runs save this import.
    import sentencex

    ends, start, reach = [0], 0, 0
    while reach < len(line):
        reach = min(start + _PIECE, len(line))
        position = start
        for part in list(sentencex.segment(language or "en", line[start:reach]))[:-1]:
            found = line.find(part, position, reach)
            position = position if found < 0 else found + len(part)
            sentence = line[ends[-1] : position][-_PIECE:]
            if any(map(str.isalnum, sentence)) and not _TITLE.search(sentence[-12:]):
                ends.append(position)
        start = max(position, start + _PIECE // 2)
    # What has no word of its own, such as an emoji, stays with the sentence before it.
    if len(ends) > 1 and not any(map(str.isalnum, line[ends[-1] :])):
        ends.pop()
    return [line[first:last] for first, last in zip(ends, [*ends[1:], len(line)], strict=True)]
