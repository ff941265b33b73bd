"""Matches the ways of writing a language, such as `de`, `deu`, `de_DE` and `deu_Latn`."""

import re
from collections.abc import Collection
from typing import NamedTuple

from pys2s.pretrained import language_tables as tables


class _Parts(NamedTuple):
    """The parts of a code, in lower case. A part that the code lacks is empty."""

    language: str  # in two letters, if it has such a code
    script: str
    region: str

    @property
    def whole_language(self) -> str:
        return tables.STANDARD_VARIETIES.get(self.language, self.language)

    def contradicts(self, other: "_Parts") -> bool:
        """Returns whether the two name different scripts or different regions."""
        pairs = ((self.script, other.script), (self.region, other.region))
        return any(ours and theirs and ours != theirs for ours, theirs in pairs)


def _parse(code: str) -> _Parts:
    language, *others = re.split("[-_]", code.lower())
    language = tables.NONSTANDARD_CODES.get(language, language)
    script = next((part for part in others if len(part) == 4), "")
    # mBART writes XX for no region in particular.
    region = next((part for part in others if len(part) != 4 and part != "xx"), "")
    return _Parts(tables.TWO_LETTER_CODES.get(language, language), script, region)


def two_letter_code(code: str | None) -> str | None:
    """Returns a language's ISO 639-1 code, or None if it has none."""
    language = _parse(code or "").whole_language
    return language if language in tables.ENGLISH_NAMES else None


def english_name(code: str) -> str | None:
    """Returns a language's name in English, or None if it has no two-letter code."""
    return tables.ENGLISH_NAMES.get(two_letter_code(code) or "")


def best_matches(code: str, choices: Collection[str]) -> list[str]:
    """Returns the choices that best fit a code. There are several if the code is ambiguous."""
    if code in choices:
        return [code]
    wanted = _parse(code)
    parsed = {choice: _parse(choice) for choice in choices}
    fitting = {
        choice: parts
        for choice, parts in parsed.items()
        if parts.whole_language == wanted.whole_language and not parts.contradicts(wanted)
    }

    def distance(choice: str) -> tuple[bool, bool, bool]:
        parts = fitting[choice]
        return (
            parts.script != wanted.script,
            parts.region != wanted.region,
            parts.language != wanted.language,
        )

    least = min(map(distance, fitting), default=None)
    return [choice for choice in fitting if distance(choice) == least]
