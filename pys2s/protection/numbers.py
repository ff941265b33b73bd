"""Finds numbers, and judges by their values whether a translation has kept them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pys2s.protection.spans import Kind, Span

_SPACE = "[ \u00a0\u202f\u2009]"
_DIGITS = rf"\d{{1,3}}(?:{_SPACE}\d{{3}})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+|['’]\d{{3}})*"
_SIGN = r"(?<![^\s(\[=:~≈])[-−–+]"
_CURRENCY = "[$€£¥₹]"
_HALF_OF_DAY = r"(?i:[ap]\.m\.|[ap]\.?m\b)"
# A number with all that is attached to it: a date, a time, a range, a price, or a name like A320.
_NUMBER = re.compile(
    rf"(?P<sign>{_SIGN})?{_CURRENCY}?(?:(?<![^\W\d_])[A-Za-z]{{1,8}})?(?:{_DIGITS})"
    rf"(?:(?:[:/–-]|{_SPACE}h{_SPACE}?|h{_SPACE}|[A-Za-z]{{1,3}})(?:{_DIGITS}))*"
    rf"(?:{_SPACE}?(?:{_HALF_OF_DAY}|h\b|[%‰]|°{_SPACE}?[CF]\b|°|{_CURRENCY}(?!\d))|[A-Za-zè]{{1,4}}\b)?"
)
_PART = re.compile(_DIGITS)
_ANY_DIGIT = re.compile(r"\d")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}(?:(?P=mark)\d{3})*")
# A unit's symbol may become one of these, and no other word.
_SPELLED_UNITS = {
    "$": "doll?ar|dólar|usd",
    "€": "eur",
    "£": "pound|livre|pfund|libra|sterlin|gbp",
    "¥": "yen|yuan|jpy|cny",
    "₹": "rupee|roupie|rupi|inr",
    "%": "cent|prozent",
    "‰": "mille",
    "°": "degr|grad",
}
_TWELVE_HOUR_CLOCK = re.compile(rf"\d{_SPACE}?{_HALF_OF_DAY}")
_NO_SUCH_TIME = re.compile(rf"(?:1[3-9]|2\d)(?:[:.]\d\d)?{_SPACE}?{_HALF_OF_DAY}")
# A model may write a small number as a word. In other languages it is made to keep the digits.
_WORDS_BY_VALUE = (
    "zero zéro null",
    "one first premier première eins erste ersten",
    "two second deux deuxième zwei zweite zweiten",
    "three third trois troisième drei dritte dritten",
    "four fourth quatre quatrième vier vierte vierten",
    "five fifth cinq cinquième fünf fünfte fünften",
    "six sixth sixième sechs sechste sechsten",
    "seven seventh sept septième sieben siebte siebten",
    "eight eighth huit huitième acht achte achten",
    "nine ninth neuf neuvième neun neunte neunten",
    "ten tenth dix dixième zehn zehnte zehnten",
    "eleven onze elf",
    "twelve douze zwölf noon midi midnight minuit",
)
_VALUE_OF_WORD = {
    word: str(value) for value, words in enumerate(_WORDS_BY_VALUE) for word in words.split()
}


class _Value(NamedTuple):
    """One run of digits. It has two readings if it is like 1,500."""

    readings: frozenset[str]
    is_optional: bool = False  # such as the minutes of 8:00


def find_numbers(text: str) -> Iterator[Span]:
    if _ANY_DIGIT.search(text):
        for match in _NUMBER.finditer(text):
            yield Span(*match.span(), Kind.NUMBER, match[0])


def changed_numbers(numbers: Sequence[Span], output: str) -> list[Span]:
    """Returns the numbers whose values or units the output lacks, or whose values it repeats."""
    written = (span.text for span in find_numbers(output) if not _NO_SUCH_TIME.fullmatch(span.text))
    unused = [value for number in written for value in _values(number)]
    wanted = [(span, value) for span in numbers for value in _values(span.text)]
    missing = [(span, value) for span, value in wanted if not _take(value.readings, unused)]
    changed = [
        span
        for span, value in wanted
        if not value.is_optional and any(value.readings & extra.readings for extra in unused)
    ]
    if missing:
        words = (_VALUE_OF_WORD.get(word) for word in re.findall(r"[\w-]+", output.lower()))
        unused += [_Value(frozenset([value])) for value in words if value]
    for span, value in missing:
        readings = value.readings
        if _TWELVE_HOUR_CLOCK.search(f"{span.text} {output}"):
            readings |= _other_clock(readings)
        if not _take(readings, unused) and not value.is_optional:
            changed.append(span)
    return changed + [span for span in numbers if _lacks_unit(span.text, output)]


def _lacks_unit(number: str, output: str) -> bool:
    return any(
        unit in number and unit not in output and not re.search(words, output, re.IGNORECASE)
        for unit, words in _SPELLED_UNITS.items()
    )


def _take(readings: frozenset[str], values: list[_Value]) -> bool:
    """Removes the first of the values that has one of these readings. Returns whether one did."""
    for index, value in enumerate(values):
        if readings & value.readings:
            del values[index]
            return True
    return False


def _other_clock(readings: frozenset[str]) -> set[str]:
    """Returns the hours twelve before or after those that a number may be."""
    hours = [int(each) for each in readings if each.isdecimal() and len(each) <= 2]
    return {str(hour - 12 if hour >= 12 else hour + 12) for hour in hours if hour <= 24}


def _values(number: str) -> list[_Value]:
    """Returns a value for each run of digits in a number. Only the first has the sign."""
    parts = _PART.findall(number)
    sign = {"-": "-", "−": "-", "–": "-", "+": "+"}.get(number[0], "")
    if _TWELVE_HOUR_CLOCK.search(number):
        parts = [piece for part in parts for piece in part.split(".")]  # as in 7.30 pm
    values = []
    for index, part in enumerate(parts):
        digits = "".join(str(unicodedata.digit(c, c)) for c in part if c.isdecimal() or c in ".,")
        # Leading zeros matter in a code, but not in a date or a time.
        if len(parts) > 1 and digits.isdecimal():
            digits = digits.lstrip("0") or "0"
        readings = frozenset(("" if index else sign) + each for each in _readings(digits))
        values.append(_Value(readings, is_optional=index > 0 and part == "00"))
    return values


def _readings(digits: str) -> list[str]:
    """Returns each value that digits with commas and points may have, in one spelling."""
    pieces = re.split("[.,]", digits)
    if len(pieces) == 1:
        return [digits]
    if _THOUSANDS.fullmatch(digits):
        return ["".join(pieces), ".".join(pieces)]
    whole, fraction = digits[: -len(pieces[-1]) - 1], pieces[-1].rstrip("0")
    if len(pieces) == 2 or _THOUSANDS.fullmatch(whole):
        return ["".join(pieces[:-1]) + (f".{fraction}" if fraction else "")]
    return [".".join(pieces)]  # a version, or a date
