"""Splits a line into sentences."""

import re
from collections.abc import Iterator
from itertools import accumulate

from pys2s.errors import InputError

_STOP = re.compile("[.!?…。！？।؟]")
_ALPHANUMERIC = re.compile(r"[^\W_]")
# The segmenter ends a sentence at some titles and initials.
_TITLE = re.compile(
    r"(?<![\w'’])(?:[A-ZÀ-Þ]|MM|Mmes?|Mlles?|Me|Mgr|Mrs?|Ms|Drs?|Pr|Prof|Sra?|Ste?|Hr|Fr)\.\s*$"
)
_ENCLOSED = re.compile(
    r'«[^«»]*»|“[^“”]*”|„[^„“]*“|»[^\s«»][^«»]*«|"[^"]*"|\([^()]*\)|\[[^\[\]]*\]'
    r"|(?<!\S)['‘]\S(?:[^'‘’]|(?<=\w)['’](?=\w))*['’](?!\w)"
)
_WORD_AND_MARK = re.compile(
    r"(?<![\w.])(?P<word>[^\W\d_]+)(?P<mark>\.\.\.|[.…]|\s?[?!]+)\s+(?=(?P<following>\w\S{0,8}))"
)
_ELLIPSIS_BETWEEN_WORDS = re.compile(r"(?<=\w)(?:\.\.\.|…)(?=[^\W\d_])")
# A word with a capital, but not an initial or a Roman numeral.
_CAPITALIZED = re.compile(r"(?![IVX]{2,}\b|.\.)[A-ZÀ-Þ]")
# The segmenter's time grows with the square of its input, so it gets a line in chunks.
_CHUNK_LENGTH = 2000
# The segmenter assumes that white space takes one byte, and panics at any that takes more.
_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")


def split_sentences(line: str, language: str | None) -> list[str]:
    """Splits a line into sentences, which add up to the line, spaces included."""
    if not _STOP.search(line, 0, len(line.rstrip()) - 1):
        return [line]
    cuts = {*_segmenter_cuts(line, language), *_cuts_in_quotations(line, language)}
    cuts.update(_missed_cuts(line, language))
    ends = [0]
    next_word = _next_word(line, 0)
    for cut in sorted(cuts):
        if next_word < cut and not _ends_with_title(line[max(ends[-1], cut - 12) : cut]):
            ends.append(cut)
            next_word = _next_word(line, cut)
    # What has no word of its own, such as an emoji, stays with the sentence before it.
    if len(ends) > 1 and next_word == len(line):
        ends.pop()
    return [line[first:last] for first, last in zip(ends, [*ends[1:], len(line)], strict=True)]


def _ends_with_title(text: str) -> bool:
    return _TITLE.search(text.title() if text.isupper() else text) is not None


def _cuts_in_quotations(line: str, language: str | None) -> Iterator[int]:
    """Yields where each sentence begins in a quotation or a bracket that holds several."""
    for match in _ENCLOSED.finditer(line):
        parts = split_sentences(match[0][1:-1], language)
        if len(parts) > 1:
            yield match.start()
            yield from (match.start() + 1 + end for end in accumulate(map(len, parts[:-1])))


def _missed_cuts(line: str, language: str | None) -> Iterator[int]:
    """Yields the ends of sentences that the segmenter passes over.

    A cut too many costs a little quality, but a model drops a sentence that follows a missed one.
    """
    yield from (match.end() for match in _ELLIPSIS_BETWEEN_WORDS.finditer(line))
    for match in _WORD_AND_MARK.finditer(line):
        word, mark, following = match["word"], match["mark"], match["following"]
        if mark == ".":
            # The segmenter knows "vol." only as an abbreviation. In German, nouns follow those.
            is_ordinary = len(word) > 2 and (word.islower() or (word + following).isupper())
            is_end = is_ordinary and _CAPITALIZED.match(following) and language != "de"
        elif mark in ("…", "..."):
            is_end = _CAPITALIZED.match(following)
        else:
            is_name = mark == "!" and word[0].isupper() and match.start() > 0  # as in Yahoo!
            is_end = not is_name
        if is_end:
            yield match.end()


def _segmenter_cuts(line: str, language: str | None) -> Iterator[int]:
    plain = _WIDE_SPACE.sub(" ", line)
    chunk_start = chunk_end = 0
    while chunk_end < len(line):
        chunk_end = min(chunk_start + _CHUNK_LENGTH, len(line))
        position = chunk_start
        for part in _segment(plain[chunk_start:chunk_end], language or "en")[:-1]:
            found = plain.find(part, position, chunk_end)
            if found >= 0:
                position = found + len(part)
            yield position
        chunk_start = max(position, chunk_start + _CHUNK_LENGTH // 2)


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
