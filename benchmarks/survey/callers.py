"""The command line from start to exit, streams, and many callers at once."""

import asyncio
import concurrent.futures
import functools
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import script
from benchmarks.file_formats import translate, write_inputs
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, uncompared
from benchmarks.survey.translator import batched, texts
from pys2s import DecodingOptions, Translator
from pys2s.options import AS_WRITTEN
from pys2s.speed.baseline import TorchDecoder
from pys2s.speed.timing import native

CALLERS = 32


def races(inputs: Inputs) -> Iterator[Race]:
    """Yields races for the command line, streaming, threads, asyncio and two cores."""
    with tempfile.TemporaryDirectory() as folder:
        yield from _commands(inputs, Path(folder))
    module, lines = inputs.bundled, inputs.lines("everyday", 512)
    ours, theirs = Translator(module, threads=1), TorchDecoder(module, DecodingOptions())
    rivals = batched(theirs, lines)
    yield Race(
        "`Translator`",
        rivals,
        {
            "`translate_batch`, 512 lines": functools.partial(native(ours).translate, lines, None),
            "`translate_iterable`, 512 lines": lambda: [
                result.text for result in ours.translate_iterable(iter(lines), "stop", **AS_WRITTEN)
            ],
            f"512 lines from {CALLERS} threads": lambda: _with_threads(ours, lines),
            f"512 lines from {CALLERS} asyncio tasks": lambda: asyncio.run(
                _with_tasks(ours, lines)
            ),
        },
    )
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        halves = functools.partial(pool.map, script.translate, [lines[:256], lines[256:]])
        rivals["PyTorch in two processes"] = lambda: sum(halves(), [])
        rivals["PyTorch in two processes"]()
        both = functools.partial(texts, Translator(module, threads=2), lines)
        yield Race("`translate`", rivals, {"512 lines on two cores": both}, cores=2)


def format_races(inputs: Inputs) -> Iterator[Race]:
    """Yields a race of the command on every file format. PyTorch reads plain lines."""
    with tempfile.TemporaryDirectory() as folder:
        plain, *others = write_inputs(Path(folder), inputs.lines("everyday", 1000))
        yield Race(
            "`pys2s translate`",
            {"a PyTorch script, on plain lines": uncompared(_output, "benchmarks.script", plain)},
            {f"1,000 lines as {path.name[2:]}": uncompared(translate, path) for path in others},
            rounds=1,
        )


def _commands(inputs: Inputs, folder: Path) -> Iterator[Race]:
    def saved(name: str, lines: list[str]) -> Path:
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
        return folder / name

    theirs = functools.partial(_output, "benchmarks.script")
    for case, count in (("1 line", 1), ("1,000 lines", 1000)):
        path = saved("source", inputs.lines("everyday", count))
        yield Race(
            "`pys2s translate`",
            {"a PyTorch script": functools.partial(theirs, path)},
            {case: functools.partial(_output, "pys2s", "translate", "--threads", 1, "-i", path)},
            rounds=1,
        )
    source, target = map(saved, ("source", "target"), inputs.pairs("everyday", 2000))
    flags = ("--threads", 1, "--source", source, "--target", target)
    yield Race(
        "`pys2s score`",
        {"a PyTorch script": uncompared(theirs, source, target)},
        {"2,000 pairs": uncompared(_output, "pys2s", "score", *flags)},
        rounds=1,
    )


def _output(*command: object) -> list[bytes]:
    """Runs a Python module as a command, and returns its lines of output."""
    arguments = [sys.executable, "-m", *map(str, command)]
    return subprocess.run(arguments, check=True, capture_output=True).stdout.splitlines()


def _with_threads(translator: Translator, lines: list[str]) -> list[str]:
    with concurrent.futures.ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(lambda line: translator.translate(line, **AS_WRITTEN).text, lines))


async def _with_tasks(translator: Translator, lines: list[str]) -> list[str]:
    found = [""] * len(lines)

    async def ask(first: int) -> None:
        for i in range(first, len(lines), CALLERS):
            found[i] = (await translator.translate_async(lines[i], **AS_WRITTEN)).text

    await asyncio.gather(*map(ask, range(CALLERS)))
    return found
