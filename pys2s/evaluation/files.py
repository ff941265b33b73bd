"""Reads the files that are evaluated, which may be in any format that `translate` writes."""

import functools
import json
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pys2s.errors import InputError
from pys2s.formats.choice import Format
from pys2s.formats.json_records import find_path
from pys2s.formats.records import Verbatim, source_of
from pys2s.options import DecodingOptions
from pys2s.text.compression import format_suffix
from pys2s.text.lines import PAUSE, BadLine, aligned, read_lines
from pys2s.text.reader import Reader

# A row of `translate --scores`, of `--return-alignment`, or of both.
_SCORED = re.compile(r"(?:-?\d+\.\d{6}|-inf)\t(?P<text>[^\t]*)(?:\t(?:\d+-\d+ ?)*)?")
_ALIGNED = re.compile(r"(?P<text>[^\t]*)\t(?:\d+-\d+ ?)*")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_AND_SUBTITLE_SUFFIXES = (".csv", ".tsv", ".srt", ".vtt")


def read_texts(files: Sequence[tuple[Path, str, str]], encoding: str = "utf-8") -> list[list[str]]:
    """Returns the texts of files that go together line for line, less blank lines at the end.

    Each file comes with the field to read if it has fields, and with the flag that names it.
    """
    paths = [path for path, _, _ in files]
    columns = aligned(paths, [_texts(*file, encoding) for file in files])
    while columns[0] and not any(lines[-1].strip() for lines in columns):
        for lines in columns:
            lines.pop()
    return columns


def _texts(path: Path, field: str, flag: str, encoding: str) -> list[str]:
    """Returns the text of each of a file's lines, rows, JSON values or cues."""
    suffix = format_suffix(path)
    if suffix == ".parquet":
        return _record_texts(path, field, flag, encoding)
    lines = read_lines(path, encoding)
    if (records := _records(lines)) is not None:
        texts = ["" if record is None else _field_of(record, field) for record in records]
        # Under any other name, JSON without the field may be the very text that a model writes.
        if suffix in _JSON_SUFFIXES or any(texts):
            if None in texts:
                raise InputError(
                    f"{path}, line {texts.index(None) + 1} has no text in the field {field!r}: "
                    f"name the field with {flag}"
                )
            return [text or "" for text in texts]
    for pattern in (_SCORED, _ALIGNED):
        rows = list(map(pattern.fullmatch, lines))
        if all(row or not line.strip() for row, line in zip(rows, lines, strict=True)):
            return [row["text"] if row else "" for row in rows]
    if suffix in (*_TABLE_AND_SUBTITLE_SUFFIXES, ".json"):
        return _record_texts(path, field, flag, encoding)
    return lines


def _record_texts(path: Path, field: str, flag: str, encoding: str) -> list[str]:
    """Returns the texts of a table, a JSON array or subtitles, as `translate` reads them."""
    form = Format(field=field, output_format="text").for_files(path, None)
    texts = []
    try:
        for record in form.records(Reader(path, encoding), DecodingOptions()):
            if record is PAUSE or isinstance(record, Verbatim):
                continue
            if isinstance(text := source_of(record), BadLine):
                raise InputError(f"{path}, line {record.line} {text.problem}")
            texts.append(" ".join(text.splitlines()))
    except InputError as error:
        # The readers name the flags of `translate`.
        message = re.sub(r"--field(, or pass --no-header.*?(?=\. ))?", flag, str(error))
        raise InputError(message) from error
    return texts


def _field_of(record: Any, field: str) -> str | None:
    """Returns the text at a field's path, or None if there is none."""
    value = functools.reduce(operator.getitem, find_path(record, field), record)
    return value if isinstance(value, str) else None


def _records(lines: list[str]) -> list[dict[str, object] | None] | None:
    """Returns each line's JSON object (None if blank), or None if this is not JSON Lines."""
    try:
        records = [json.loads(line) if line.strip() else None for line in lines]
    except (ValueError, RecursionError):
        return None
    return records if all(isinstance(record, dict | None) for record in records) else None
