"""Reads the files that are evaluated, which may be in any format that `translate` writes."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pys2s.errors import InputError
from pys2s.text.lines import read_aligned

# A row of `translate --scores`, of `--return-alignment`, or of both.
_SCORED = re.compile(r"(?:-?\d+\.\d{6}|-inf)\t(?P<text>[^\t]*)(?:\t(?:\d+-\d+ ?)*)?")
_ALIGNED = re.compile(r"(?P<text>[^\t]*)\t(?:\d+-\d+ ?)*")


def read_texts(files: Sequence[tuple[Path, str, str]], encoding: str = "utf-8") -> list[list[str]]:
    """Returns the texts of files that go together line for line, less blank lines at the end.

    Each file comes with the field to read if it is JSON Lines, and with the flag that names it.
    """
    columns = read_aligned([path for path, _, _ in files], encoding)
    while columns[0] and not any(lines[-1].strip() for lines in columns):
        for lines in columns:
            lines.pop()
    return [_texts(lines, *file) for lines, file in zip(columns, files, strict=True)]


def _texts(lines: list[str], path: Path, field: str, flag: str) -> list[str]:
    """Returns the text in each line of JSON Lines, scored or aligned rows, or plain text."""
    if (records := _records(lines)) is not None:
        has_json_suffix = bool({".jsonl", ".ndjson", ".json"} & set(map(str.lower, path.suffixes)))
        # Under any other name, JSON without the field may be the very text that a model writes.
        if has_json_suffix or any(record and field in record for record in records):
            for number, record in enumerate(records, 1):
                if record is not None and not isinstance(record.get(field), str):
                    raise InputError(
                        f"{path}, line {number} has no text in the field {field!r}: "
                        f"name the field with {flag}"
                    )
            return ["" if record is None else str(record[field]) for record in records]
    for pattern in (_SCORED, _ALIGNED):
        if all(rows := list(map(pattern.fullmatch, lines))):
            return [row["text"] for row in rows if row]
    return lines


def _records(lines: list[str]) -> list[dict[str, object] | None] | None:
    """Returns each line's JSON object (None if blank), or None if this is not JSON Lines."""
    try:
        records = [json.loads(line) if line.strip() else None for line in lines]
    except (ValueError, RecursionError):
        return None
    return records if all(isinstance(record, dict | None) for record in records) else None
