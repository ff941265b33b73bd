"""Parses lines of input and formats lines of output, as text or as JSON Lines."""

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
    """The formats of a job's input and output. Each field is a command-line flag."""

    input_format: Kind | None = option(None, "By default, jsonl for such a name or with --field.")
    output_format: Kind | None = option(None, "By default, as its name says, or else the input's.")
    field: str | None = option(None, "The JSON field to translate; text by default.")
    output_field: str = option("translation", "The JSON field to add.")
    scores: bool = option(False, "Write each translation's score.")

    def for_files(self, source: Path | None, output: Path | None) -> "Format":
        """Returns a copy with the unset formats and field filled in, going by the files' names."""
        default = "jsonl" if self.field else _kind_from_name(source)
        input_format = self.input_format or default or "text"
        output_format = self.output_format or _kind_from_name(output) or input_format
        if output_format == "jsonl" and self.output_field == (self.field or "text"):
            raise InputError(f"--output-field {self.output_field} would replace the source")
        return replace(
            self, input_format=input_format, output_format=output_format, field=self.field or "text"
        )

    def source_of(self, line: Any) -> Any:
        """Returns the text to translate in a line of JSON, or a `BadLine` that says why not."""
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
        """Returns the output for each line, with its line end."""
        if self.output_format == "jsonl":
            return [self._json_line(*pair, options) for pair in zip(lines, results, strict=True)]
        if self.scores or options.num_hypotheses > 1 or options.return_alignment:
            return [self._tsv_rows(*pair, options) for pair in enumerate(results, first_line + 1)]
        return [result.text.replace("\n", " ") + "\n" for result in results]

    def _tsv_rows(self, number: int, result: Translation, options: DecodingOptions) -> str:
        """Returns a tab-separated row for each hypothesis: line number, score, text, alignment.

        All but the text are there only if the options call for them.
        """
        is_n_best = options.num_hypotheses > 1
        rows = []
        for hypothesis in result.hypotheses or [_NO_HYPOTHESIS]:
            cells = [str(number)] if is_n_best else []
            if is_n_best or self.scores:
                cells.append(f"{hypothesis.score:.6f}")
            cells.append(hypothesis.text.translate(_ONE_CELL))
            if options.return_alignment:
                cells.append(pharaoh(hypothesis.alignment or ()))
            rows.append("\t".join(cells) + "\n")
        return "".join(rows)

    def _json_line(self, line: Any, result: Translation, options: DecodingOptions) -> str:
        """Returns the input's JSON record, or a new one, with the translation's fields added."""
        is_record = self.input_format == "jsonl"
        if is_record and (result.error or not line.strip()):
            return "\n"
        name = self.output_field
        added: dict[str, Any] = {}
        if not is_record:
            added[self.field or ""] = "" if result.error else line
        added[name] = result.text
        if self.scores or options.return_alignment:
            best = _hypothesis_fields(
                (result.hypotheses or [_NO_HYPOTHESIS])[0], self.scores, options
            )
            added |= {f"{name}_{key}": value for key, value in best.items() if key != "text"}
        if options.num_hypotheses > 1:
            added[f"{name}_hypotheses"] = [
                _hypothesis_fields(each, True, options) for each in result.hypotheses
            ]
        text = json.dumps(added, ensure_ascii=False)
        # The record's own text is kept, so its numbers and escapes pass through as they were.
        return f"{line.strip()[:-1]}, {text[1:]}\n" if is_record else text + "\n"


def _hypothesis_fields(
    hypothesis: Hypothesis, with_score: bool, options: DecodingOptions
) -> dict[str, Any]:
    fields: dict[str, Any] = {"text": hypothesis.text}
    if with_score:
        fields["score"] = round(hypothesis.score, 6) if math.isfinite(hypothesis.score) else None
    if options.return_alignment:
        fields["alignment"] = pharaoh(hypothesis.alignment or ())
    return fields


def _kind_from_name(path: Path | None) -> Kind | None:
    """Returns the format that a file's suffix stands for, ignoring `.gz`; or None."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
    if suffix in (".jsonl", ".ndjson", ".json"):
        return "jsonl"
    return "text" if suffix == ".txt" else None
