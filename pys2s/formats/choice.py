"""Chooses a job's formats from its flags and its files' names, and opens the input."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

from pys2s.arguments import option
from pys2s.errors import InputError
from pys2s.formats.json_records import Fields, json_document, json_lines
from pys2s.formats.records import lines_and_pauses
from pys2s.formats.subtitles import subtitle_cues
from pys2s.formats.tables import SEPARATORS, table_rows
from pys2s.options import DecodingOptions
from pys2s.text.compression import format_suffix, is_compressed
from pys2s.text.reader import Reader

Kind = Literal["text", "jsonl", "json", "csv", "tsv", "parquet", "srt", "vtt"]

_KIND_BY_SUFFIX: dict[str, Kind] = {
    ".txt": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".srt": "srt",
    ".vtt": "vtt",
}
# Translating these line by line would destroy them.
_REFUSED = {
    "a localisation file": ".po .pot .xlf .xliff .tmx .properties .strings .resx .arb .ftl",
    "a markup file": ".md .markdown .mdx .rst .tex .html .htm .xhtml .xml .svg .rtf",
    "a configuration file": ".yaml .yml .toml .ini",
    "a document": ".pdf .doc .docx .odt .ppt .pptx .odp .epub .ipynb",
    "a table that should be saved as CSV or Parquet": ".xls .xlsx .xlsm .ods .arrow .feather",
    "subtitles that should be saved as SRT or WebVTT": ".ass .ssa .sub .sbv .ttml",
    "a picture or a recording": ".png .jpg .jpeg .gif .webp .wav .mp3 .mp4 .mkv",
    "an archive": ".zip .tar .tgz .7z .rar",
}
_BINARY = (".parquet", ".xls", ".xlsx", ".docx", ".pdf", ".zip")
_JSON = ("json", "jsonl")
_SUBTITLES = ("srt", "vtt")


@dataclass(frozen=True)
class Format:
    """The formats of a job's input and output. Each field is a command-line flag."""

    input_format: Kind | None = option(None, "By default, as its name says; json with --field.")
    output_format: Literal["text", "jsonl"] | None = option(
        None, "By default, as its name says, or else the input's."
    )
    field: str | None = option(None, "The column or JSON field to translate; text by default.")
    output_field: str = option("translation", "The column or field to add.")
    header: bool = option(True, "Whether a table has one. If not, --field is a column's number.")
    separator: str | None = option(None, "Between a table's cells; by default, what it has.")
    scores: bool = option(False, "Write each translation's score.")
    wants_lines: bool = option(False, "Whether the output is named as JSON Lines.", flag=False)

    def for_files(self, source: Path | None, output: Path | None) -> "Format":
        """Returns a copy with the input's format and the field filled in.

        The output's format is then None if it is the input's, with more fields or other text.
        """
        kind = self.input_format or self._kind_of(source)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError("--separator must be one character, and no quotation mark")
        suffix = format_suffix(output)
        # Excel saves tables as .txt too.
        is_like_input = kind in SEPARATORS and suffix == format_suffix(source)
        named = None if is_like_input else _KIND_BY_SUFFIX.get(suffix)
        if (
            not self.output_format
            and suffix in _BINARY
            and (suffix, kind) != (".parquet", "parquet")
        ):
            raise InputError(
                f"{kind} is written as {kind} or as text, and cannot become {suffix[1:]}"
            )
        wanted = self.output_format or named or kind
        field = self.field or "text"
        output_format: Literal["text", "jsonl"] | None = None
        if wanted == "text" or (kind == "text" and wanted not in _JSON):
            output_format = "text"
        elif kind == "text":
            output_format = "jsonl"
        elif wanted != kind and not (kind in _JSON and wanted in _JSON):
            raise InputError(f"{kind} is written as {kind} or as text, and cannot become {wanted}")
        # The new field goes beside the source's, so both may be given as paths.
        output_field = self.output_field.removeprefix(field[: field.rfind(".") + 1])
        if output_format != "text" and self.output_field == field:
            raise InputError(f"--output-field {self.output_field} would replace the source")
        if kind == "parquet" and (source is None or is_compressed(source) or is_compressed(output)):
            raise InputError("Parquet must be a file of its own, and has its own compression")
        return replace(
            self,
            input_format=kind,
            output_format=output_format,
            field=field,
            output_field=output_field,
            wants_lines=wanted == "jsonl",
        )

    def added_names(self, options: DecodingOptions) -> list[str]:
        """Returns the names of the fields that are added to each record."""
        wanted = {
            "": True,
            "_score": self.scores,
            "_alignment": options.return_alignment,
            "_hypotheses": options.num_hypotheses > 1,
        }
        return [self.output_field + suffix for suffix, is_wanted in wanted.items() if is_wanted]

    def records(self, reader: Reader, options: DecodingOptions) -> Iterator[Any]:
        """Returns the input's lines or records, with pauses among them."""
        kind, fields = self.input_format, self._fields(options)
        if kind in _SUBTITLES:
            if len(fields.added) > 1:
                raise InputError(
                    "subtitles have no place for scores, alignments or more hypotheses"
                )
            return subtitle_cues(reader, is_webvtt=kind == "vtt")
        if kind in ("csv", "tsv"):
            return table_rows(reader, self.separator or SEPARATORS[kind], fields, self.header)
        if kind == "parquet":
            from pys2s.formats.parquet import parquet_rows

            return parquet_rows(reader, fields)
        if kind == "json":
            start = reader.peek()
            if start.startswith("[") or start.partition("\n")[0].strip() == "{":
                if self.wants_lines:
                    raise InputError(
                        f"{reader.name} is one JSON value, and cannot become JSON Lines"
                    )
                return json_document(reader, fields)
        return json_lines(reader, fields) if kind in _JSON else lines_and_pauses(reader)

    def conversion(
        self, source: Path | None, options: DecodingOptions
    ) -> Callable[[IO[bytes], IO[bytes]], None] | None:
        """Returns what makes the output file from the text that a job writes, unless it is that."""
        if self.input_format != "parquet" or self.output_format or source is None:
            return None
        from pys2s.formats.parquet import write_parquet

        return functools.partial(write_parquet, source, self._fields(options))

    def _fields(self, options: DecodingOptions) -> Fields:
        return Fields(self.field or "text", [] if self.output_format else self.added_names(options))

    def _kind_of(self, source: Path | None) -> Kind:
        suffix = format_suffix(source)
        for description, suffixes in _REFUSED.items():
            if suffix in suffixes.split():
                raise InputError(
                    f"{source} is {description}, and translating {suffix} line by line would "
                    "destroy it. To do so anyway, pass --input-format text"
                )
        kind = _KIND_BY_SUFFIX.get(suffix, "text")
        return "json" if self.field and kind == "text" else kind
