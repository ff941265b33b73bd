"""Finds a glossary's terms in a source."""

import functools
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pys2s.errors import InputError
from pys2s.text.lines import read_lines
from pys2s.text.tokenizer import LETTER, normalize

_WORD = re.compile(rf"{LETTER}+|\S")


class GlossaryFile(dict[str, str]):
    path: Path


def read_glossary(path: Path) -> GlossaryFile:
    """Each line is a term, a tab and its translation."""
    if not path.exists():
        raise InputError(f"the glossary {path} does not exist")
    glossary = GlossaryFile()
    glossary.path = path
    for number, line in enumerate(read_lines(path), 1):
        cells = [cell.strip() for cell in line.strip().split("\t")]
        if cells == [""]:
            continue
        if len(cells) != 2 or not all(cells):
            raise InputError(f"{path}, line {number}: expected a term, a tab and its translation")
        if glossary.setdefault(cells[0], cells[1]) != cells[1]:
            raise InputError(f"{path}, line {number}: {cells[0]!r} has two translations")
    return glossary


class Glossary:
    """Terms are text, matched as whole words in any case, or tuples of ids."""

    def __init__(self, entries: Mapping[Any, Any]) -> None:
        if not isinstance(entries, Mapping):
            raise InputError("glossary must map source terms to their translations, or be a file")
        self._entries = dict(entries)
        self._terms, self._longest = _index(tuple(entries))

    def whole(self, text: str) -> Any:
        """The translation of a text that is one term, or None."""
        return self.translations(text)[0] if _words(text) in self._terms else None

    def translations(self, source: str | Sequence[Hashable]) -> list[Any]:
        """Of the terms in a source. The longest term wins where they overlap."""
        words, found, first = _words(source), [], 0
        exact = _words(source, str) if isinstance(source, str) else words
        while first < len(words):
            size = self._longest.get(words[first], 0)
            while size and words[first : first + size] not in self._terms:
                size -= 1
            if size:
                # Among terms that differ only in case, the one as typed is meant.
                terms = self._terms[words[first : first + size]]
                term = terms.get(exact[first : first + size], next(iter(terms.values())))
                found.append(self._entries[term])
            first += size or 1
        return found


@functools.lru_cache(maxsize=4)
def _index(terms: tuple[Any, ...]) -> tuple[dict[Any, dict[Any, Any]], dict[Any, int]]:
    by_words: dict[Any, dict[Any, Any]] = {}
    longest: dict[Any, int] = {}
    for term in terms:
        if not isinstance(term, str | tuple) or not (words := _words(term)):
            raise InputError(f"the glossary term {term!r} is neither text nor a tuple of ids")
        by_words.setdefault(words, {})[_words(term, str)] = term
        longest[words[0]] = max(longest.get(words[0], 0), len(words))
    return by_words, longest


def _words(source: str | Sequence[Hashable], fold: Any = str.casefold) -> tuple[Any, ...]:
    if isinstance(source, str):
        return tuple(map(fold, _WORD.findall(normalize(source))))
    return tuple(source)
