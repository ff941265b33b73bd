"""t5-small's start-up time, peak memory, gain from a second thread, and time on long sources."""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import best_seconds, markdown
from benchmarks.files import command
from benchmarks.pretrained import OUR_TYPES, T5_SMALL, articles, cpu_name, load, news
from pys2s import Translator

_FLAGS = (T5_SMALL, "--source-language", "en", "--target-language", "de")
_USUAL_TOKENS = 30
_Table = list[list[str]]


def first_translation(line: str, compute_type: str) -> float:
    """Returns the seconds from starting `pys2s translate` to reading its first line of output."""
    arguments = [sys.executable, "-m", "pys2s", "translate", "-q", *_FLAGS]
    began = time.perf_counter()
    with subprocess.Popen(
        [*arguments, "--compute-type", compute_type], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.write(f"{line}\n".encode())
        process.stdin.close()
        if not process.stdout.readline():
            raise SystemExit("pys2s translate gave no output")
        return time.perf_counter() - began


def start(arguments: argparse.Namespace) -> _Table:
    """Returns the best time to the first translation, in each type."""
    rows = [["type", "first translation"]]
    for kind in arguments.types:
        seconds = min(first_translation("Where is the station?", kind) for _ in range(3))
        rows.append([f"`{kind}`", f"{seconds:.2f} s"])
    return rows


def file(arguments: argparse.Namespace) -> _Table:
    """Returns the time and peak memory on a file, with one thread and with two.

    The gain from the second thread leaves out the time of a run over one short line.
    """
    rows = [["type", "1 thread", "peak MB", "2 threads", "peak MB", "gain"]]
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short"), Path(folder, "long")
        short.write_text("Yes.\n")
        long.write_text("\n".join(news(arguments.shared, arguments.lines)))
        for kind in arguments.types:
            cells, working = [], []
            for threads in (1, 2):
                flags = (*_FLAGS, "--compute-type", kind, "--threads", threads)
                loading, _ = command(short, *flags)
                seconds, peak = command(long, *flags)
                cells += [f"{seconds:.1f} s", f"{peak:.0f}"]
                working.append(seconds - loading)
            rows.append([f"`{kind}`", *cells, f"{working[0] / working[1]:.2f}×"])
    return rows


def length(arguments: argparse.Namespace) -> _Table:
    """Returns the time for sources of the usual length and ten times that, with forced outputs."""
    model = load(T5_SMALL)
    assert model.source_tokenizer
    usual, tenfold = _USUAL_TOKENS, 10 * _USUAL_TOKENS
    texts = model.source_tokenizer.encode(articles(arguments.shared, arguments.sources, tenfold))
    shapes = [(usual, usual), (tenfold, usual), (tenfold, tenfold)]
    rows = [["type", *(f"{source} tokens to {output}" for source, output in shapes)]]
    for kind in arguments.types:
        translator = Translator(model, compute_type=kind, threads=1)
        runs = [
            functools.partial(
                translator.translate_batch,
                [ids[:source] for ids in texts],
                source_language="en",
                target_language="de",
                min_decoding_length=output,
                max_decoding_length=output,
            )
            for source, output in shapes
        ]
        times = best_seconds(runs, rounds=2)
        rows.append([f"`{kind}`", *(f"{each:.2f} s ({each / times[0]:.1f}×)" for each in times)])
    return rows


def main() -> None:
    parts = {"start": start, "file": file, "length": length}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="has data/wmt-news")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--types", nargs="+", choices=OUR_TYPES, default=OUR_TYPES)
    parser.add_argument("--lines", type=int, default=500, help="in the file")
    parser.add_argument("--sources", type=int, default=16, help="of each length")
    arguments = parser.parse_args()
    print(f"{cpu_name()}\n")
    for name in arguments.only:
        print(markdown(parts[name](arguments)), flush=True)


if __name__ == "__main__":
    main()
