"""Finds a glossary's terms in a source."""

import functools
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pys2s.errors import InputError
from pys2s.text.alphabet import LETTER
from pys2s.text.tables import read_rows
from pys2s.text.tokenizer import normalize

# An accent may be a character of its own.
_WORD = re.compile(rf"(?:{LETTER}|[\u0300-\u036f\u00ad])+|[^\s\u200b\ufeff]")
_HEADINGS = {"source", "target", "term", "translation", "source term", "target term", "src", "tgt"}


class GlossaryFile(dict[str, str]):
    """A glossary that remembers its file, so that a job does not overwrite it."""

    path: Path


def read_glossary(path: Path) -> GlossaryFile:
    """Reads a table whose first two columns are the terms and their translations."""
    if not path.exists():
        raise InputError(f"the glossary {path} does not exist")
    glossary = GlossaryFile()
    glossary.path = path
    rows = read_rows(path)
    if rows and _HEADINGS.issuperset(cell.casefold() for cell in rows[0].cells[:2]):
        rows = rows[1:]
    for line, cells in rows:
        if len(cells) < 2 or not all(cells[:2]):
            raise InputError(f"{path}, line {line}: expected a term, a tab and its translation")
        if glossary.setdefault(cells[0], cells[1]) != cells[1]:
            raise InputError(f"{path}, line {line}: {cells[0]!r} has two translations")
    return glossary


class Glossary:
    """Source terms and their required translations.

    Terms are text, matched as whole words in any case, or tuples of ids.
    """

    def __init__(self, entries: Mapping[Any, Any]) -> None:
        if not isinstance(entries, Mapping):
            raise InputError("glossary must map source terms to their translations, or be a file")
        self._entries = dict(entries)
        self._terms, self._longest = _index(tuple(entries))

    def translations(self, source: str | Sequence[Hashable]) -> list[Any]:
        """Returns the translations of the terms in a source, in order."""
        return [translation for _, _, translation in self._find(source)]

    def find(self, source: str) -> list[tuple[int, int, Any]]:
        """Returns the start, end and translation of each term in a text."""
        matches = self._find(source)
        words = list(_WORD.finditer(source)) if matches else []
        return [(words[first].start(), words[last].end(), found) for first, last, found in matches]

    def _find(self, source: str | Sequence[Hashable]) -> list[tuple[int, int, Any]]:
        """Returns the first word, last word and translation of each term in a source.

        Of the terms that start at one word, the longest wins.
        """
        words = _words(source)
        as_typed = _words(source, str) if isinstance(source, str) else words
        matches = []
        first = 0
        while first < len(words):
            size = min(self._longest.get(words[first], 0), len(words) - first)
            while size and words[first : first + size] not in self._terms:
                size -= 1
            if size:
                # Among terms that differ only in case, the one as typed is meant.
                terms = self._terms[words[first : first + size]]
                term = terms.get(as_typed[first : first + size], next(iter(terms.values())))
                matches.append((first, first + size - 1, self._entries[term]))
            first += size or 1
        return matches


@functools.lru_cache(maxsize=4)
def _index(terms: tuple[Any, ...]) -> tuple[dict[Any, dict[Any, Any]], dict[Any, int]]:
    """Returns two lookup tables for the terms.

    The first finds a term by its case-folded words, and then by its words as typed. The second has
    the length of the longest term that starts with each word.
    """
    by_words: dict[Any, dict[Any, Any]] = {}
    longest: dict[Any, int] = {}
    for term in terms:
        if not isinstance(term, str | tuple) or not (words := _words(term)):
            raise InputError(f"the glossary term {term!r} is neither text nor a tuple of ids")
        by_words.setdefault(words, {})[_words(term, str)] = term
        longest[words[0]] = max(longest.get(words[0], 0), len(words))
    return by_words, longest


def _words(source: str | Sequence[Hashable], fold: Any = str.casefold) -> tuple[Any, ...]:
    """Returns a text's words and punctuation marks, each passed through `fold`; or the ids."""
    if isinstance(source, str):
        return tuple(fold(normalize(word)) for word in _WORD.findall(source))
    return tuple(source)
