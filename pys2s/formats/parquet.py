"""Parquet. A job writes the new fields as JSON Lines, and at its end adds them to the columns."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from pys2s.errors import InputError
from pys2s.extras import needs_extra
from pys2s.formats.json_records import Fields, find_path, to_json
from pys2s.formats.records import Record, listed
from pys2s.text.reader import Reader

with needs_extra("parquet"):
    import pyarrow
    import pyarrow.compute
    import pyarrow.parquet

# A batch of all the columns has about this many bytes, and becomes a row group.
_BATCH_BYTES = 32 << 20
_TEXT_ROWS = 4096
_TEXT_TYPES = (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view(), pyarrow.null())
_HYPOTHESIS = {"text": pyarrow.string(), "score": pyarrow.float64(), "alignment": pyarrow.string()}


class ParquetRow(NamedTuple):
    source: str | None
    line: int

    def written(self, added: dict[str, Any] | None) -> str:
        return to_json(added or {}) + "\n"


def parquet_rows(reader: Reader, fields: Fields) -> Iterator[Record]:
    """Yields a record for each row, reading only the column to translate."""
    assert reader.path
    reader.remember_version(reader.path.stat())
    with _opened(reader.path) as file:
        path = _column_path(file.schema_arrow, fields, reader.name)
        numbers = itertools.count(1)
        done = 0
        for batch in file.iter_batches(_TEXT_ROWS, columns=[path[0]], use_threads=False):
            column = batch.column(path[0])
            texts = pyarrow.compute.struct_field(column, path[1:]) if path[1:] else column
            done += len(batch)
            reader.on_read(done / file.metadata.num_rows)
            yield from map(ParquetRow, texts.to_pylist(), numbers)
    reader.finished = True


def write_parquet(source: Path, fields: Fields, added_rows: IO[bytes], output: IO[bytes]) -> None:
    """Writes the source's columns, with the fields of `added_rows` beside the translated one."""
    with _opened(source) as file:
        schema, metadata = file.schema_arrow, file.metadata
        parents = _column_path(schema, fields, str(source))[:-1]
        types = pyarrow.struct([(name, _added_type(name, fields)) for name in fields.added])

        def extended(batch: Any) -> Any:
            rows = list(map(json.loads, itertools.islice(added_rows, len(batch))))
            columns = _with_fields(batch.to_struct_array(), parents, pyarrow.array(rows, types))
            return pyarrow.RecordBatch.from_struct_array(columns).replace_schema_metadata(
                schema.metadata
            )

        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        row_bytes = max((g.total_byte_size / max(g.num_rows, 1) for g in groups), default=0) + 256
        codec = (
            groups[0].column(0).compression.replace("UNCOMPRESSED", "NONE") if groups else "NONE"
        )
        new_schema = extended(pyarrow.RecordBatch.from_pylist([], schema)).schema
        has_int96 = any(column.physical_type == "INT96" for column in file.schema)
        with pyarrow.parquet.ParquetWriter(
            output, new_schema, compression=codec, use_deprecated_int96_timestamps=has_int96
        ) as writer:
            for batch in file.iter_batches(
                max(1, int(_BATCH_BYTES / row_bytes)), use_threads=False
            ):
                writer.write_batch(extended(batch))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Opens a Parquet file to be read in small pieces, and names it in Arrow's errors.

    Spark's timestamps are read in microseconds, as it has them: nanoseconds end in the year 2262.
    """
    try:
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file:
            yield file
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from error


def _column_path(schema: Any, fields: Fields, name: str) -> list[str]:
    """Returns the names that lead to the column to translate, after checking it."""
    tree = _types_by_name(schema)
    path = find_path(tree, fields.source)
    if not path:
        raise InputError(
            f"{name} has no column {fields.source!r}: name one with --field. "
            f"The columns are {listed(list(_leaves(tree)))}"
        )
    for key in path[:-1]:
        tree = tree[key]
    kind = tree[path[-1]]
    if isinstance(kind, dict):
        names = [f"{fields.source}.{leaf}" for leaf in _leaves(kind)]
        raise InputError(
            f"{name}: {fields.source!r} has the fields {listed(names)}: name one with --field"
        )
    if (kind.value_type if pyarrow.types.is_dictionary(kind) else kind) not in _TEXT_TYPES:
        raise InputError(f"{name}: the column {fields.source!r} holds {kind}, not text")
    if taken := tree.keys() & fields.added:
        raise InputError(
            f"{name} already has the column {min(taken)!r}: choose another --output-field"
        )
    return path


def _types_by_name(columns: Any) -> dict[str, Any]:
    """Returns each column's type, or for a struct the same of its fields."""
    return {
        each.name: _types_by_name(each.type) if pyarrow.types.is_struct(each.type) else each.type
        for each in columns
    }


def _leaves(tree: dict[str, Any]) -> Iterator[str]:
    for name, kind in tree.items():
        yield from (
            (f"{name}.{leaf}" for leaf in _leaves(kind)) if isinstance(kind, dict) else [name]
        )


def _added_type(name: str, fields: Fields) -> Any:
    suffix = name.removeprefix(fields.added[0])
    if suffix == "_hypotheses":
        return pyarrow.list_(pyarrow.struct(_HYPOTHESIS))
    return pyarrow.float64() if suffix == "_score" else pyarrow.string()


def _with_fields(struct: Any, parents: list[str], added: Any) -> Any:
    """Returns an array of structs with more fields in the one that `parents` lead to."""
    fields = list(struct.type)
    children = [struct.field(i) for i in range(len(fields))]
    if parents:
        index = struct.type.get_field_index(parents[0])
        children[index] = _with_fields(children[index], parents[1:], added)
        fields[index] = fields[index].with_type(children[index].type)
    else:
        fields += added.type
        children += added.flatten()
    return pyarrow.StructArray.from_arrays(children, fields=fields, mask=struct.is_null())
