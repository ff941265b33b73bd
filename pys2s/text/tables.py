"""Reads a small table that a spreadsheet saved, or that someone typed with tabs."""

import csv
from pathlib import Path
from typing import NamedTuple

from pys2s.text.lines import read_lines


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path, encoding: str = "utf-8") -> list[Row]:
    """Returns the rows that are not empty, with their cells stripped.

    Tabs separate the cells. In a file named `.csv`, so may semicolons or commas.
    """
    lines = read_lines(path, encoding)
    separator = "\t"
    if ".csv" in map(str.lower, path.suffixes):
        filled = [line for line in lines if line.strip()]
        separator = max("\t;,", key=lambda mark: sum(mark in line for line in filled))
    rows = _quoted_rows(lines, separator)
    if rows is None:
        rows = [Row(number, line.split(separator)) for number, line in enumerate(lines, 1)]
    stripped = (Row(line, [cell.strip() for cell in cells]) for line, cells in rows)
    return [row for row in stripped if any(row.cells)]


def _quoted_rows(lines: list[str], separator: str) -> list[Row] | None:
    """Parses rows by a spreadsheet's rules for quotes. Returns None if they are just text."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, strict=True)
    rows = []
    first_line = 1
    try:
        for cells in reader:
            # A quote that was typed as text has swallowed the rows up to the next one.
            if separator == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                return None
            rows.append(Row(first_line, cells))
            first_line = reader.line_num + 1
    except csv.Error:
        return None
    return rows
