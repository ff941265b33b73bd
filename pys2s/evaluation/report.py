"""Tables and figures, as plain text or as one HTML page that needs no other file."""

import base64
import html
from collections.abc import Sequence
from typing import NamedTuple

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem }
h2 { margin-top: 2.2rem; font-size: 1.2rem }
p { color: #505a6b; overflow-wrap: anywhere }
table { border-collapse: collapse }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #dde1e8; text-align: left;
  vertical-align: top; overflow-wrap: anywhere; min-width: 3.5em }
th, .number { white-space: nowrap }
.number { text-align: right; font-variant-numeric: tabular-nums }
img { max-width: 100%; display: block; margin: 1rem 0 }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Section(NamedTuple):
    """A titled part of a report: a table, notes and figures, each optional."""

    title: str
    rows: Sequence[Sequence[str]] = ()  # the first is the header
    notes: Sequence[str] = ()
    figures: Sequence[bytes] = ()  # PNG

    def numeric_columns(self) -> list[bool]:
        """Returns whether each column holds only numbers, and so is aligned right."""
        return [
            all(
                not cell or (cell.lstrip("-")[:1].isdigit() and len(cell) < 20)
                for cell in column[1:]
            )
            for column in zip(*self.rows, strict=True)
        ]


def as_text(sections: Sequence[Section]) -> str:
    """Formats the sections for a terminal, without their figures."""
    blocks = []
    for section in sections:
        widths = [max(map(len, column)) for column in zip(*section.rows, strict=True)]
        numeric = section.numeric_columns()
        lines = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, numeric, strict=True)
            ).rstrip()
            for row in section.rows
        ]
        blocks.append("\n".join([section.title, *lines, *section.notes]))
    return "\n\n".join(blocks)


def as_page(title: str, sections: Sequence[Section]) -> bytes:
    """Returns the sections as an HTML page, with the figures embedded."""
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _element("title", title),
        f"<style>{_STYLE}</style>",
        _element("h1", title),
    ]
    for section in sections:
        parts += [_element("h2", section.title), "<table>"]
        kinds = [
            ' class="number"' if right else ' dir="auto"' for right in section.numeric_columns()
        ]
        for i, row in enumerate(section.rows):
            cells = (_element("td" if i else "th", *cell) for cell in zip(row, kinds, strict=True))
            parts.append(f"<tr>{''.join(cells)}</tr>")
        parts += ["</table>", *(_element("p", note) for note in section.notes)]
        parts += [
            f'<img alt="{html.escape(section.title)}" '
            f'src="data:image/png;base64,{base64.b64encode(figure).decode()}">'
            for figure in section.figures
        ]
    return "\n".join([*parts, "</html>\n"]).encode()


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{html.escape(text)}</{tag}>"
