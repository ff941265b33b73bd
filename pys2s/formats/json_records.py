"""JSON Lines and JSON arrays. A record's own text is kept, with its numbers and escapes."""

import functools
import json
import operator
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pys2s.errors import InputError
from pys2s.formats.records import (
    MAX_RECORD_LENGTH,
    Record,
    Unreadable,
    Verbatim,
    lines_and_pauses,
    listed,
)
from pys2s.text.lines import PAUSE, BadLine, undecodable
from pys2s.text.reader import UNDECODED, Reader

# Numbers are never used, and Python refuses to convert a very long one.
_DECODER = json.JSONDecoder(parse_int=len)
_SPACE = re.compile(r"[ \t\r\n]*")
_PUNCTUATION = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
_INDENTATION = re.compile(r"\r?\n[ \t]*(?=\")")


class JsonRecord(NamedTuple):
    """A JSON object, cut where the new members go."""

    source: str | BadLine | None
    line: int
    before: str
    after: str
    separator: str = ", "  # before each new member

    def written(self, added: dict[str, Any] | None) -> str:
        members = (
            f"{self.separator}{to_json(name)}: {to_json(value)}"
            for name, value in (added or {}).items()
        )
        return f"{self.before}{''.join(members)}{self.after}"


class JsonString(NamedTuple):
    """A string in an array. Its translation takes its place."""

    source: str
    line: int
    text: str

    def written(self, added: dict[str, Any] | None) -> str:
        return to_json(next(iter(added.values()))) if added else self.text


class Fields(NamedTuple):
    """The field to translate, which may be a path such as `translation.fr`, and those to add."""

    source: str
    added: list[str]

    def record(self, text: str, value: Any, line: int) -> Record:
        """Returns the record for a JSON value, which is parsed from `text`."""
        path = find_path(value, self.source)
        if not path and _has_null_parent(value, self.source):
            return _Unchanged(line, text)
        parent = functools.reduce(operator.getitem, path[:-1], value)
        if not path or not isinstance(parent, dict) or not isinstance(parent[path[-1]], str | None):
            problem = f"has no text in the field {self.source!r}: name the field with --field"
            if isinstance(value, dict):
                problem += f" (those with text are {listed(list(_text_fields(value)))})"
            return Unreadable(BadLine(problem), line, text)
        if taken := parent.keys() & self.added:
            problem = f"already has the field {min(taken)!r}: choose another --output-field"
            return Unreadable(BadLine(problem), line, text)
        start, end = _place_of(text, path[:-1])
        before = text[: end - 1].rstrip()
        indentation = _INDENTATION.match(text, start + 1)
        separator = f",{indentation[0]}" if indentation else ", "
        return JsonRecord(parent[path[-1]], line, before, text[len(before) :], separator)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def find_path(value: Any, field: str) -> list[Any]:
    """Returns the keys and indices that lead to a field, or []. A key with a dot in it wins."""
    if not isinstance(value, dict | list):
        return []
    name, rest = field, ""
    while name:
        key: Any = int(name) if isinstance(value, list) and name.isdecimal() else name
        if key in (value if isinstance(value, dict) else range(len(value))):
            if not rest:
                return [key]
            if path := find_path(value[key], rest):
                return [key, *path]
        name = name.rpartition(".")[0]
        rest = field[len(name) + 1 :]
    return []


def _has_null_parent(value: Any, field: str) -> bool:
    parents = (find_path(value, field[:end]) for end, mark in enumerate(field) if mark == ".")
    return any(functools.reduce(operator.getitem, path, value) is None for path in parents if path)


def json_lines(reader: Reader, fields: Fields) -> Iterator[Record]:
    """Yields a record for each line."""
    number = 0
    for line in lines_and_pauses(reader, keeps_ends=True):
        if line is PAUSE:
            yield line
            continue
        number += 1
        if isinstance(line, BadLine):
            yield Unreadable(line, number)
            continue
        text = line.removeprefix("\ufeff").removesuffix("\n") + "\n"
        if not text.strip():
            yield _Unchanged(number, text)
            continue
        try:
            yield fields.record(text, _DECODER.decode(text), number)
        except (ValueError, RecursionError) as error:
            hint = ": for another format, pass --input-format" if number == 1 else ""
            yield Unreadable(BadLine(_not_json(error) + hint), number)


class _Unchanged(NamedTuple):
    """An empty line, or a record with a null on the way to the field. It counts as a line."""

    line: int
    text: str
    source: str = ""

    def written(self, added: dict[str, Any] | None) -> str:
        return self.text


def json_document(reader: Reader, fields: Fields) -> Iterator[Record]:
    """Yields a record for each item of an array, or for each object that spans lines."""
    scanner = _Scanner(reader)
    is_array = scanner.skip_space_before("[")
    count = 0
    while not (scanner.skip_space_before("]") if is_array else scanner.is_finished()):
        if is_array and count and not scanner.skip_space_before(","):
            raise scanner.error("is not JSON (Expecting ',' or ']')")
        scanner.skip_space_before("")
        yield Verbatim(scanner.take_skipped())
        line = scanner.line
        text, value = scanner.take_value()
        if isinstance(value, str):
            yield JsonString(value, line, text)
        else:
            yield Verbatim(text) if value is None else fields.record(text, value, line)
        count += 1
    if not scanner.is_finished():
        raise scanner.error("has more after the end of its array")
    yield Verbatim(scanner.take_skipped())
    reader.finished = reader.at_end


class _Scanner:
    """Parses JSON values one after another, holding little more than one in memory."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._buffer = ""
        self._start = self._position = 0  # of what has been skipped but not taken; and past it
        self.line = 1  # of `_start`
        self._read_more()
        self._buffer = self._buffer.removeprefix("\ufeff")

    def skip_space_before(self, mark: str) -> bool:
        """Skips white space, and then `mark` if it is there. Returns whether it was."""
        while True:
            self._position = _skip(_SPACE, self._buffer, self._position)
            if self._position < len(self._buffer) or not self._read_more():
                break
        if found := self._buffer.startswith(mark, self._position):
            self._position += len(mark)
        return found

    def is_finished(self) -> bool:
        self.skip_space_before("")
        return self._position == len(self._buffer)

    def take_skipped(self) -> str:
        text = self._buffer[self._start : self._position]
        self._start = self._position
        self.line += text.count("\n")
        return text

    def take_value(self) -> tuple[str, Any]:
        """Returns the next value's text, and the value."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except (ValueError, RecursionError) as error:
                # The rest of it may not have been read yet.
                if len(self._buffer) - self._start > MAX_RECORD_LENGTH or not self._read_more():
                    raise self.error(_not_json(error)) from None
                continue
            if end < len(self._buffer) or not self._read_more():
                break
        self._position = end
        if UNDECODED in self._buffer[self._start : end]:
            raise self.error(undecodable(self._reader).problem)
        return self.take_skipped(), value

    def error(self, problem: str) -> InputError:
        return InputError(f"{self._reader.name}, line {self.line} {problem}")

    def _read_more(self) -> bool:
        """Drops what has been taken, and at least doubles the rest. Returns False at the end."""
        pieces = [self._buffer[self._start :]]
        added = 0
        for chunk in filter(None, self._reader.chunks):
            pieces.append(chunk)
            added += len(chunk)
            if added > len(pieces[0]):
                break
        if added:
            self._buffer = "".join(pieces)
            self._start, self._position = 0, self._position - self._start
        return added > 0


def _not_json(error: Exception) -> str:
    return f"is not JSON ({getattr(error, 'msg', 'nested too deeply')})"


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    """Returns where a pattern that may be empty ends."""
    match = pattern.match(text, position)
    return match.end() if match else position


def _place_of(text: str, path: list[Any]) -> tuple[int, int]:
    """Returns the start and end of the value that a path leads to, in valid JSON."""
    start, end = _skip(_SPACE, text, 0), len(text.rstrip())
    for wanted in path:
        is_object = text[start] == "{"
        position, index = _skip(_SPACE, text, start + 1), 0
        # Of two members with one name, the last counts.
        while text[position] not in "]}":
            key = index
            if is_object:
                key, position = _DECODER.raw_decode(text, position)
                position = _skip(_PUNCTUATION, text, position)
            value_end = _DECODER.raw_decode(text, position)[1]
            if key == wanted:
                start, end = position, value_end
            position, index = _skip(_PUNCTUATION, text, value_end), index + 1
    return start, end


def _text_fields(value: dict[str, Any], depth: int = 4) -> Iterator[str]:
    """Yields the path of each field of an object that holds text."""
    for name, member in value.items():
        if isinstance(member, list) and member and isinstance(member[0], dict):
            name, member = f"{name}.0", member[0]
        if isinstance(member, dict) and depth:
            yield from (f"{name}.{path}" for path in _text_fields(member, depth - 1))
        elif isinstance(member, str):
            yield name
