"""Whole files and many callers, beside the engine's own rate on ids: the bundled model."""

import argparse
import asyncio
import concurrent.futures
import functools
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import best_seconds, markdown
from pys2s import Translator
from pys2s.text.lines import read_lines

CALLERS = 32


def command(source: Path, *flags: object) -> tuple[float, float]:
    """Seconds from start to exit, and the peak memory in MB."""
    arguments = ["translate", "-q", "-i", source, "-o", source.with_suffix(".out"), *flags]
    # Linux counts a parent's memory in its child's peak, so a small process starts the command.
    starter = (
        "import os, sys; pid = os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], "
        "os.environ); print(os.wait4(pid, 0)[2].ru_maxrss)"
    )
    began = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", starter, "-m", "pys2s", *map(str, arguments)]
    )
    return time.perf_counter() - began, int(peak) * 1024 / 1e6


def with_threads(translator: Translator, lines: list[str]) -> None:
    def ask(first: int) -> None:
        for line in lines[first::CALLERS]:
            translator.translate(line)

    with concurrent.futures.ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(ask, range(CALLERS)))


def with_tasks(translator: Translator, lines: list[str]) -> None:
    async def ask(first: int) -> None:
        for line in lines[first::CALLERS]:
            await translator.translate_async(line)

    async def all_ask() -> None:
        await asyncio.gather(*map(ask, range(CALLERS)))

    asyncio.run(all_ask())


def interfaces(lines: list[str], folder: Path) -> None:
    (folder / "all").write_text("\n".join(lines))
    (folder / "one").write_text(lines[0])
    columns, few = [], lines[:1000]
    for threads in (1, 2):
        translator = Translator(threads=threads)
        assert translator.model.source_tokenizer
        ids = translator.model.source_tokenizer.encode(lines)
        runs: dict[str, tuple[Any, list[Any]]] = {
            "`translate_batch` on ids": (functools.partial(translator.translate_batch, ids), ids),
            "`translate` on text": (functools.partial(translator.translate, lines), lines),
            "file to file": (functools.partial(command, folder / "all", "--threads", threads), ids),
            f"{CALLERS} threads": (functools.partial(with_threads, translator, few), few),
            f"{CALLERS} asyncio tasks": (functools.partial(with_tasks, translator, few), few),
        }
        seconds = best_seconds([run for run, _ in runs.values()], rounds=2)
        seconds[2] -= min(command(folder / "one", "--threads", threads)[0] for _ in range(3))
        columns.append([len(job) / s for (_, job), s in zip(runs.values(), seconds, strict=True)])
    rows = [
        [name, f"{one:,.0f}", f"{one / columns[0][0]:.0%}"]
        + [f"{two:,.0f}", f"{two / columns[1][0]:.0%}", f"{two / one:.2f}×"]
        for name, one, two in zip(runs, *columns, strict=True)
    ]
    print(markdown([["lines/s", "1 thread", "share", "2 threads", "share", "gain"], *rows]))


def long_files(lines: list[str], folder: Path) -> None:
    """A number makes each line distinct. Little decoding leaves the most to reading and writing."""
    lines = sorted(lines, key=len)[:1000]
    flags = ("--threads", 2, "--beam-size", 1, "--max-decoding-length", 3, "--compute-type", "int8")
    rows = [["lines", "lines/s", "peak MB"]]
    for count in (100_000, 1_000_000):
        numbered = zip(range(count), itertools.cycle(lines))
        text = (f"{line[:-1]} {i // len(lines) + 1000}{line[-1]}\n" for i, line in numbered)
        with (folder / "long").open("w") as stream:
            stream.writelines(text)
        seconds, peak = command(folder / "long", *flags)
        rows.append([f"{count:,}", f"{count / seconds:,.0f}", f"{peak:.0f}"])
    (folder / "long").write_text("mot " * 25_000_000)
    seconds, peak = command(folder / "long")
    print(markdown([*rows, ["one of 100 MB", f"refused in {seconds:.1f} s", f"{peak:.0f}"]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="French sentences; 4,000 distinct ones are used")
    parser.add_argument("--long", action="store_true", help="time a million lines instead")
    arguments = parser.parse_args()
    lines = list(dict.fromkeys(read_lines(arguments.input)))
    lines = lines[:: max(1, len(lines) // 4000)][:4000]
    with tempfile.TemporaryDirectory() as folder:
        (long_files if arguments.long else interfaces)(lines, Path(folder))


if __name__ == "__main__":
    main()
