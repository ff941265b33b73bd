"""Separates a sentence from what only frames it: list marks, brackets, tags and symbols."""

import re
import unicodedata
from typing import NamedTuple

from pys2s.protection.spans import Kind, Passage, has_letters

_LIST_MARK = re.compile(
    r"(?:\d{1,3}(?:\.\d{1,3})*[.)]|\(?(?:\d{1,3}|[A-Za-z]|[ivx]{2,4})\)|[a-z]\.(?=\s+[A-ZÀ-Þ])"
    r"|[IVX]{2,4}\.|\[[ xX]\])\s"
)
_SYMBOLS = "-–—•·*#>|_/\\,;:"
_FINAL_MARKS = ".…!?"
_QUOTE = re.compile('["«»“”„]')
BRACKETS = {"(": ")", "[": "]", "{": "}"}
_BRACKET = re.compile(r"[()\[\]{}]")


class _Delimiter(NamedTuple):
    """A tag, a bracket or a quotation mark."""

    start: int
    end: int
    opens: bool
    name: str


class Frame(NamedTuple):
    """What may be set aside at either end of a sentence, besides white space and unseen symbols."""

    punctuation: bool  # list marks, brackets, quotation marks, tags and arrows
    pictures: bool  # emoji and their like, even if the model knows them

    def core(self, passage: Passage) -> tuple[int, int]:
        """Returns the start and end of what the model should read. They are equal if nothing."""
        plain = passage.blanked()
        is_frame = list(map(self._is_symbol, plain))
        for span in passage.spans:
            is_frame[span.start : span.end] = [span.kind == Kind.SYMBOL] * (span.end - span.start)
        if (self.punctuation or passage.spans) and not has_letters(plain):
            return 0, 0
        start, end = 0, len(plain)
        delimiters = _Delimiters(passage) if self.punctuation else None
        while True:
            before = start, end
            start = self._skip_start(passage, plain, is_frame, start, end)
            end = _skip_end(passage.text, is_frame, start, end)
            if delimiters:
                start, end = delimiters.inside(start, end)
            if (start, end) == before:
                return (start, end) if start < end else (0, 0)

    def _is_symbol(self, character: str) -> bool:
        category = unicodedata.category(character)
        if category in ("So", "Sk") or character == "\ufe0f":
            return self.pictures and self.punctuation
        is_symbol = category == "Sm" or character in _SYMBOLS
        return character.isspace() or (is_symbol and self.punctuation)

    def _skip_start(
        self, passage: Passage, plain: str, is_frame: list[bool], start: int, end: int
    ) -> int:
        text = passage.text
        while start < end:
            if self.punctuation and (mark := _LIST_MARK.match(text, start, end)):
                if any(span.start < mark.end() < span.end for span in passage.spans):
                    break
                start = mark.end()
            elif is_frame[start] or (self.punctuation and plain[start] in _FINAL_MARKS):
                start += 1
            else:
                break
        return start


def _skip_end(text: str, is_frame: list[bool], start: int, end: int) -> int:
    """Returns where a sentence ends without its last symbols. Those of a word like C++ stay."""
    stop = end
    while stop > start and is_frame[stop - 1]:
        stop -= 1
    while start < stop < end and text[stop] in "+#" and text[stop - 1] not in _FINAL_MARKS:
        stop += 1
    return stop


class _Delimiters:
    """A sentence's tags, brackets and quotation marks, and which of them are pairs."""

    def __init__(self, passage: Passage) -> None:
        self._text = passage.text
        found = sorted([*_tags_and_brackets(passage), *_quotes(passage.blanked())])
        self._by_start = {each.start: each for each in found}
        self._by_end = {each.end: each for each in found}
        self._partners: dict[_Delimiter, _Delimiter] = {}
        unclosed: dict[str, list[_Delimiter]] = {each.name: [] for each in found}
        for each in found:
            if each.opens:
                unclosed[each.name].append(each)
            elif unclosed[each.name]:
                opening = unclosed[each.name].pop()
                self._partners |= {opening: each, each: opening}

    def inside(self, start: int, end: int) -> tuple[int, int]:
        """Moves the ends past a pair that encloses all the rest, or one that has no partner."""
        first, last = self._by_start.get(start), self._by_end.get(end)
        if first and first not in self._partners:
            return first.end, end
        if last and last not in self._partners:
            return start, last.start
        if first and self._text[self._partners[first].end : end] in ("", "."):
            return first.end, self._partners[first].start
        return start, end


def _tags_and_brackets(passage: Passage) -> list[_Delimiter]:
    found = [
        _Delimiter(span.start, span.end, span.kind == Kind.OPENING, span.tag)
        for span in passage.spans
        if span.tag
    ]
    for match in _BRACKET.finditer(passage.blanked()):
        closing = BRACKETS.get(match[0])
        found.append(_Delimiter(*match.span(), bool(closing), closing or match[0]))
    return found


def _quotes(text: str) -> list[_Delimiter]:
    """Returns the quotation marks. Languages differ in which one opens, so they alternate."""
    places = [match.start() for match in _QUOTE.finditer(text)]
    # An odd one at the start is closed in a later sentence, or ends an earlier one.
    skipped = int(len(places) % 2 == 1 and not has_letters(text[: places[0]]))
    return [
        _Delimiter(place, place + 1, index >= skipped and (index - skipped) % 2 == 0, '"')
        for index, place in enumerate(places)
    ]
