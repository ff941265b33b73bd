"""What a line of input holds, and what is written for it."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pys2s.arguments import option
from pys2s.decoding.alignment import pharaoh
from pys2s.errors import InputError
from pys2s.options import DecodingOptions
from pys2s.results import Hypothesis, Translation
from pys2s.text.lines import BadLine

Kind = Literal["text", "jsonl"]

_NO_HYPOTHESIS = Hypothesis.empty(-math.inf)
_ONE_CELL = str.maketrans("\t\n", "  ")


@dataclass(frozen=True)
class Format:
    input_format: Kind | None = option(None, "By default, jsonl for such a name or with --field.")
    output_format: Kind | None = option(None, "By default, as its name says, or else the input's.")
    field: str | None = option(None, "The JSON field to translate; text by default.")
    output_field: str = option("translation", "The JSON field to add.")
    scores: bool = option(False, "Write each translation's score.")

    def for_files(self, source: Path | None, output: Path | None) -> "Format":
        """With nothing left open."""
        reads = self.input_format or ("jsonl" if self.field else _kind(source) or "text")
        writes = self.output_format or _kind(output) or reads
        if writes == "jsonl" and self.output_field == (self.field or "text"):
            raise InputError(f"--output-field {self.output_field} would replace the source")
        return replace(self, input_format=reads, output_format=writes, field=self.field or "text")

    def source_of(self, line: Any) -> Any:
        """The text to translate in a line of JSON."""
        if not isinstance(line, str) or not line.strip():
            return line
        try:
            record = json.loads(line, parse_int=str.isdigit)
        except (ValueError, RecursionError) as error:
            return BadLine(f"is not JSON ({getattr(error, 'msg', 'nested too deeply')})")
        if not isinstance(record, dict) or not isinstance(record.get(self.field), str):
            return BadLine(f"has no text in the field {self.field!r}: name the field with --field")
        added = (self.output_field + end for end in ("", "_score", "_alignment", "_hypotheses"))
        if self.output_format == "jsonl" and (taken := record.keys() & added):
            return BadLine(f"already has the field {min(taken)!r}: choose another --output-field")
        return record[self.field]

    def render(
        self,
        lines: list[Any],
        results: list[Translation],
        first_line: int,
        options: DecodingOptions,
    ) -> list[str]:
        """What is written for each line, with its line end."""
        if self.output_format == "jsonl":
            return [self._record(*pair, options) for pair in zip(lines, results, strict=True)]
        if self.scores or options.num_hypotheses > 1 or options.return_alignment:
            return [self._rows(*pair, options) for pair in enumerate(results, first_line + 1)]
        return [result.text.replace("\n", " ") + "\n" for result in results]

    def _rows(self, number: int, result: Translation, options: DecodingOptions) -> str:
        listed, rows = options.num_hypotheses > 1, []
        for found in result.hypotheses or [_NO_HYPOTHESIS]:
            cells = [str(number)] * listed + [f"{found.score:.6f}"] * (listed or self.scores)
            cells.append(found.text.translate(_ONE_CELL))
            cells += [pharaoh(found.alignment or ())] * options.return_alignment
            rows.append("\t".join(cells) + "\n")
        return "".join(rows)

    def _record(self, line: Any, result: Translation, options: DecodingOptions) -> str:
        is_record = self.input_format == "jsonl"
        if is_record and (result.error or not line.strip()):
            return "\n"
        name = self.output_field
        added: dict[str, Any] = (
            {} if is_record else {self.field or "": "" if result.error else line}
        )
        added[name] = result.text
        if self.scores or options.return_alignment:
            best = _describe((result.hypotheses or [_NO_HYPOTHESIS])[0], self.scores, options)
            added |= {f"{name}_{key}": value for key, value in best.items() if key != "text"}
        if options.num_hypotheses > 1:
            added[f"{name}_hypotheses"] = [
                _describe(each, True, options) for each in result.hypotheses
            ]
        text = json.dumps(added, ensure_ascii=False)
        # The record's own text is kept, so its numbers and escapes pass through as they were.
        return f"{line.strip()[:-1]}, {text[1:]}\n" if is_record else text + "\n"


def _describe(found: Hypothesis, scored: bool, options: DecodingOptions) -> dict[str, Any]:
    described: dict[str, Any] = {"text": found.text}
    if scored:
        described["score"] = round(found.score, 6) if math.isfinite(found.score) else None
    if options.return_alignment:
        described["alignment"] = pharaoh(found.alignment or ())
    return described


def _kind(path: Path | None) -> Kind | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
    return (
        "jsonl"
        if suffix in (".jsonl", ".ndjson", ".json")
        else "text"
        if suffix == ".txt"
        else None
    )
