"""CSV and TSV. Each row is written back as it was, with the new cells at its end."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pys2s.errors import InputError
from pys2s.formats.json_records import Fields, to_json
from pys2s.formats.records import (
    Record,
    Unreadable,
    Verbatim,
    lines_and_pauses,
    listed,
    split_ending,
)
from pys2s.text.lines import MAX_LINE_LENGTH, PAUSE, BadLine, undecodable
from pys2s.text.reader import UNDECODED, Reader

SEPARATORS = {"csv": ",;\t|", "tsv": "\t"}
# The header is looked for in this many lines, since titles may come before it.
_HEAD_LINES = 50
# Without a header, a separator must give this share of the rows one width.
_USUAL_SHARE = 0.9
_MOST_LINES_IN_A_ROW = 10_000
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*')
_FORMULA = re.compile(r"\s*[-+=@＝＋－＠]|[\t\r]")
_NUMBER_OR_SIGN = re.compile(
    r"\s*(?:[-+]?\s?[$€£]?\d(?:[\d.,]|\s\d{3})*(?:[eE][-+]?\d+)?\s?[%$€£]?|[-+=@])\s*"
)
_BOM = "\ufeff"


class Row(NamedTuple):
    source: str | BadLine
    line: int
    cells: str  # as they were written, with empty ones up to the header's width
    ending: str
    separator: str
    width: int  # how many cells are added
    # Some programs write tabs between cells, and take quotation marks for text.
    has_plain_quotes: bool = False

    def written(self, added: dict[str, Any] | None) -> str:
        values = added.values() if added else [""] * self.width
        return self.separator.join([self.cells, *map(self._cell, values)]) + self.ending

    def _cell(self, value: Any) -> str:
        if value is None:
            return ""
        text = value if isinstance(value, str) else to_json(value)
        # A spreadsheet takes an apostrophe to mean that the rest is text.
        if _FORMULA.match(text) and not _NUMBER_OR_SIGN.fullmatch(text):
            text = "'" + text
        if self.separator == "\t":
            has_quote = text.startswith('"') and not self.has_plain_quotes
        else:
            has_quote = '"' in text
        if has_quote or self.separator in text or "\n" in text or "\r" in text:
            return '"' + text.replace('"', '""') + '"'
        return text


class _Lines:
    """A file's lines with their ends, which can be looked at before they are taken."""

    def __init__(self, reader: Reader) -> None:
        # A row with bytes that make no sense is still parsed, so that it can be skipped whole.
        lines = lines_and_pauses(reader, keeps_ends=True)
        self._unread = (line.text or line if isinstance(line, BadLine) else line for line in lines)
        self.undecodable = undecodable(reader)
        self._ahead: collections.deque[Any] = collections.deque()
        self.number = 0  # of the last line taken

    def __iter__(self) -> Iterator[Any]:
        """Takes the lines, with pauses among them."""
        while (
            line := self._ahead.popleft() if self._ahead else next(self._unread, None)
        ) is not None:
            self.number += line is not PAUSE
            yield line

    def look_ahead(self) -> Iterator[Any]:
        yield from list(self._ahead)
        for line in self._unread:
            if line is not PAUSE:
                self._ahead.append(line)
                yield line

    def take(self, count: int) -> str:
        """Takes lines that have been looked at."""
        self.number += count
        return "".join(self._ahead.popleft() for _ in range(count))

    def drop_bom(self) -> bool:
        """Removes a BOM from the next line. Returns whether it had one."""
        first = next(self.look_ahead(), "")
        if has_bom := isinstance(first, str) and first.startswith(_BOM):
            self._ahead[0] = first[1:]
        return has_bom


class _Header(NamedTuple):
    place: int  # its line's index; -1 if there is none
    separator: str
    column: int  # the one to translate
    width: int


def table_rows(
    reader: Reader, separators: str, fields: Fields, has_header: bool
) -> Iterator[Record]:
    """Yields a table's header with the new names, and then its rows.

    One of the `separators` stands between its cells.
    """
    csv.field_size_limit(MAX_LINE_LENGTH)
    lines = _Lines(reader)
    # Without a BOM, Excel would read the output in the system's own encoding.
    if lines.drop_bom() or "é".encode(reader.encoding, "replace")[-2:] != "é".encode():
        yield Verbatim(_BOM)
    head = list(itertools.islice(lines.look_ahead(), _HEAD_LINES))
    if not head:
        return
    if isinstance(head[0], BadLine):
        raise InputError(f"{reader.name}, line 1 {head[0].problem}")
    if UNDECODED in head[0]:
        raise InputError(f"{reader.name}, line 1 {lines.undecodable.problem}")
    head = list(itertools.takewhile(lambda line: isinstance(line, str), head))
    if named := _SEPARATOR_LINE.fullmatch(head[0]):
        separators = named[1]
        head.pop(0)
        yield Verbatim(lines.take(1))
    find = _find_header if has_header else _numbered_column
    header = find(head, separators, fields, reader.name)
    if any(UNDECODED in line for line in head[: header.place + 1]):
        raise InputError(f"{reader.name}: its header {lines.undecodable.problem}")
    yield Verbatim(lines.take(max(header.place, 0)))
    rows = _rows(lines, header, len(fields.added))
    if has_header:
        names = next(rows)
        yield Verbatim(names.written({name: name for name in fields.added}))
    yield from rows


def _rows(lines: _Lines, header: _Header, added: int) -> Iterator[Any]:
    _, separator, column, width = header
    for line in lines:
        number = lines.number
        if line is PAUSE or isinstance(line, BadLine):
            yield line if line is PAUSE else Unreadable(line, number)
            continue
        text, ending = split_ending(line)
        cells: list[str] | None = text.split(separator)
        has_plain_quotes = False
        if '"' in text:
            cells, more_lines = _quoted_cells(line, lines, separator)
            following = list(itertools.islice(lines.look_ahead(), more_lines))
            if separator == "\t" and not _is_quoted_tsv(cells, [line, *following], width):
                cells, more_lines, has_plain_quotes = text.split(separator), 0, True
            text, ending = split_ending(line + lines.take(more_lines))
        if not text.strip():
            yield Verbatim(text + ending)
        elif UNDECODED in text:
            yield Unreadable(lines.undecodable, number, text.replace(UNDECODED, "\ufffd") + ending)
        elif cells is None:
            problem = "has a quotation mark that neither ends its cell nor is doubled"
            yield Unreadable(BadLine(problem), number, text + ending)
        elif any(map(str.strip, cells[width:])):
            problem = f"has {len(cells)} cells, but the table has {width} columns"
            yield Unreadable(BadLine(problem), number, text + ending)
        else:
            if len(cells) > width:
                text = text.rsplit(separator, len(cells) - width)[0]
            text += separator * (width - len(cells))
            source = cells[column] if column < len(cells) else ""
            yield Row(source, number, text, ending, separator, added, has_plain_quotes)


def _quoted_cells(line: str, lines: _Lines, separator: str) -> tuple[list[str] | None, int]:
    """Returns a row's cells, or None if it is malformed, and how many more lines it takes."""
    following = itertools.islice(lines.look_ahead(), _MOST_LINES_IN_A_ROW)
    parser = _parser(itertools.chain([line], following), separator)
    try:
        return next(parser), parser.line_num - 1
    except csv.Error:
        return None, 0


def _parser(lines: Any, separator: str) -> Any:
    # A cell may be quoted after the space that some people type after a comma.
    return csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")


def _is_quoted_tsv(cells: list[str] | None, lines: list[str], width: int) -> bool:
    """Returns whether a spreadsheet wrote the quotation marks in these lines, or they are text."""
    if cells is None or (len(lines) > 1 and len(cells) > width):
        return False
    # A quote that was typed as text swallows whole rows, up to the next one.
    are_whole_rows = all(line.count("\t") == width - 1 and line[0] != "\t" for line in lines)
    end_alike = len({split_ending(line)[1] for line in lines} - {""}) == 1
    return not (len(lines) > 1 and width > 1 and are_whole_rows and end_alike)


def _cells_at(head: list[str], index: int, separator: str) -> list[str]:
    try:
        return next(_parser(head[index:], separator), [])
    except csv.Error:
        return split_ending(head[index])[0].split(separator)


def _find_header(head: list[str], separators: str, fields: Fields, name: str) -> _Header:
    """Returns the first line that names the field. Only titles may come before it."""
    widest: list[str] = []
    for index in range(len(head)):
        readings = [(_cells_at(head, index, separator), separator) for separator in separators]
        readings.sort(key=lambda reading: -len(reading[0]))
        for cells, separator in readings:
            names = [cell.strip() for cell in cells]
            filled = list(filter(None, names))
            matches = _matching(names, fields.source)
            follows_blank = index > 0 and not head[index - 1].strip(f"{separator}\r\n ")
            if not matches or (len(filled) <= len(widest) > 1 and not follows_blank):
                continue
            if len(matches) > 1:
                raise InputError(f"{name} has {len(matches)} columns called {fields.source!r}")
            if taken := set(names) & set(fields.added):
                raise InputError(
                    f"{name} already has the column {min(taken)!r}: choose another --output-field"
                )
            if len(names) == 1:
                separator = _unused_separator(head[index + 1 :], separators)
            return _Header(index, separator, matches[0], len(names))
        filled = [cell.strip() for cell in readings[0][0] if cell.strip()]
        widest = max(widest, filled, key=len)
    raise InputError(
        f"{name} has no column {fields.source!r}: name one with --field, or pass --no-header and "
        f"its number. The columns are {listed(widest)}"
    )


def _matching(names: list[str], field: str) -> list[int]:
    """Returns the columns that have this name, or else those that have it in another case."""
    exact = [i for i, name in enumerate(names) if name == field]
    return exact or [i for i, name in enumerate(names) if name.casefold() == field.casefold()]


def _unused_separator(rows: list[str], separators: str) -> str:
    """Returns the separator of a table with one column: one that stands only inside quotes."""
    unquoted = re.sub('"[^"]*"', "", "".join(rows))
    return min(separators, key=unquoted.count)


def _numbered_column(head: list[str], separators: str, fields: Fields, name: str) -> _Header:
    """Returns the layout of a table without a header, whose field is a column's number."""
    if not fields.source.isdecimal() or not int(fields.source):
        raise InputError("with --no-header, --field is the column's number, from 1")
    widths = {}
    for separator in separators:
        with contextlib.suppress(csv.Error):
            rows = [row for row in csv.reader(head, delimiter=separator) if row]
            width, count = max(
                collections.Counter(map(len, rows)).items(),
                key=lambda each: each[::-1],
                default=(1, 0),
            )
            if width > 1 and (len(separators) == 1 or count >= _USUAL_SHARE * len(rows)):
                widths[separator] = width
    if len(widths) > 1:
        choices = " or ".join(map(repr, widths))
        raise InputError(f"{name} may have {choices} between its cells: name one with --separator")
    separator, width = next(iter(widths.items()), (_unused_separator(head, separators), 1))
    if int(fields.source) > width:
        raise InputError(f"{name} has no column {fields.source}: it has {width}")
    return _Header(-1, separator, int(fields.source) - 1, width)
