"""The rate and peak memory of `pys2s translate` on each file format, beside plain lines."""

import argparse
import csv
import json
import lzma
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
from compression import zstd

from benchmarks.common import markdown
from benchmarks.files import command
from pys2s.text.lines import read_lines


def write_inputs(folder: Path, lines: list[str]) -> list[Path]:
    """Writes the same lines in every format, plain text first."""
    records = [{"id": f"{i:07}", "text": line, "price": i / 8} for i, line in enumerate(lines)]
    plain = "".join(f"{line}\n" for line in lines)
    cues = "".join(
        f"{i}\n00:00:01.000 --> 00:00:02.000\n{line}\n\n" for i, line in enumerate(lines)
    )
    contents = {
        "txt": plain.encode(),
        "txt.zst": zstd.compress(plain.encode()),
        "txt.xz": lzma.compress(plain.encode()),
        "jsonl": "".join(json.dumps(record) + "\n" for record in records).encode(),
        "json": json.dumps(records, indent=2).encode(),
        "srt": cues.encode(),
        "vtt": f"WEBVTT\n\n{cues}".encode(),
    }
    for suffix, data in contents.items():
        (folder / f"in.{suffix}").write_bytes(data)
    for suffix, separator in (("csv", ","), ("tsv", "\t")):
        with (folder / f"in.{suffix}").open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list(records[0]), delimiter=separator)
            writer.writeheader()
            writer.writerows(records)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), folder / "in.parquet")
    return [folder / f"in.{suffix}" for suffix in (*contents, "csv", "tsv", "parquet")]


def translate(source: Path) -> tuple[float, float]:
    """Returns the command's seconds, and its peak memory in MB."""
    return command(source, "--threads", 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("french", type=Path, help="a file of French sentences")
    parser.add_argument("--lines", type=int, default=30_000)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    lines = read_lines(arguments.french)[: arguments.lines]
    with tempfile.TemporaryDirectory() as folder:
        sources = write_inputs(Path(folder), lines)
        rounds = [list(map(translate, sources)) for _ in range(arguments.rounds)]
    best = list(map(min, zip(*rounds, strict=True)))
    rows = [["format", "lines/s", "of plain lines", "peak MB"]]
    for source, (seconds, megabytes) in zip(sources, best, strict=True):
        share = f"{best[0][0] / seconds:.0%}"
        rows.append([source.name[2:], f"{len(lines) / seconds:,.0f}", share, f"{megabytes:.0f}"])
    print(markdown(rows))


if __name__ == "__main__":
    main()
