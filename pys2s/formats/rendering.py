"""Writes translations as lines of text, or as the new fields of their records."""

import math
from typing import Any

from pys2s.decoding.alignment import pharaoh
from pys2s.formats.choice import Format
from pys2s.formats.json_records import to_json
from pys2s.formats.records import Verbatim
from pys2s.options import DecodingOptions
from pys2s.results import Hypothesis, Translation

_NO_HYPOTHESIS = Hypothesis.empty(-math.inf)
_ONE_CELL = str.maketrans("\t\r\n", "   ")


def render(
    form: Format,
    records: list[Any],
    results: list[Translation],
    first: int,
    options: DecodingOptions,
) -> list[str]:
    """Returns the output for each record. `first` is the first one's index in the file."""
    names = form.added_names(options)
    pairs = zip(records, results, strict=True)
    if form.output_format is None:
        return [record.written(_added_fields(names, record, result)) for record, result in pairs]
    if form.output_format == "jsonl":
        return [_new_json_line(form.field or "", names, line, result) for line, result in pairs]
    outputs = []
    for number, (record, result) in enumerate(pairs, first + 1):
        if type(record) is Verbatim:
            outputs.append("")
        elif len(names) > 1:
            outputs.append(_tsv_rows(getattr(record, "line", number), result, form.scores, options))
        else:
            outputs.append(result.text.replace("\r", "").replace("\n", " ") + "\n")
    return outputs


def _tsv_rows(number: int, result: Translation, scores: bool, options: DecodingOptions) -> str:
    """Returns a tab-separated row for each hypothesis: line number, score, text, alignment.

    All but the text are there only if the options call for them.
    """
    is_n_best = options.num_hypotheses > 1
    rows = []
    for hypothesis in result.hypotheses or [_NO_HYPOTHESIS]:
        cells = [str(number)] if is_n_best else []
        if is_n_best or scores:
            cells.append(f"{hypothesis.score:.6f}")
        cells.append(hypothesis.text.translate(_ONE_CELL))
        if options.return_alignment:
            cells.append(pharaoh(hypothesis.alignment or ()))
        rows.append("\t".join(cells) + "\n")
    return "".join(rows)


def _new_json_line(field: str, names: list[str], line: Any, result: Translation) -> str:
    return to_json({field: "" if result.error else line} | _fields_of(names, result)) + "\n"


def _added_fields(names: list[str], record: Any, result: Translation) -> dict[str, Any] | None:
    if result.error:
        return None
    return dict.fromkeys(names) if record.source is None else _fields_of(names, result)


def _fields_of(names: list[str], result: Translation) -> dict[str, Any]:
    """Returns the value of each of `Format.added_names`."""
    added: dict[str, Any] = {names[0]: result.text}
    for name in names[1:]:
        part = name.rpartition("_")[2]
        if part == "hypotheses":
            added[name] = list(map(_hypothesis_fields, result.hypotheses))
        else:
            added[name] = _hypothesis_fields((result.hypotheses or [_NO_HYPOTHESIS])[0]).get(
                part, ""
            )
    return added


def _hypothesis_fields(hypothesis: Hypothesis) -> dict[str, Any]:
    score = round(hypothesis.score, 6) if math.isfinite(hypothesis.score) else None
    fields = {"text": hypothesis.text, "score": score}
    if hypothesis.alignment is not None:
        fields["alignment"] = pharaoh(hypothesis.alignment)
    return fields
