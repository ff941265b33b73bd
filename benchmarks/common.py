"""What the benchmarks share: timing, printing and patches for the peers."""

import multiprocessing.connection
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import native_build
from pys2s.speed.timing import Measurement

# MKL takes its fast path only if it believes that the CPU is Intel's.
MKL_FIX_SOURCE = "".join(f"int mkl_serv_intel_cpu{end}() {{ return 1; }}" for end in ("", "_true"))


def preloadable(name: str, source: str) -> Path:
    """Compiles C source to a shared library for LD_PRELOAD, and returns its path."""
    path = Path(f"build/{name}.so").resolve()
    path.parent.mkdir(exist_ok=True)
    command = [
        *native_build.host_compiler(),
        "-O2",
        "-march=native",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
    ]
    subprocess.run([*command, "-o", path], input=source, text=True, check=True)
    return path


def best_seconds(runs: Sequence[Callable[[], object]], rounds: int = 3) -> list[float]:
    """Returns each run's best time. They take turns, so that a slow spell affects them all."""
    best = [float("inf")] * len(runs)
    for _ in range(rounds):
        for i, run in enumerate(runs):
            began = time.perf_counter()
            run()
            best[i] = min(best[i], time.perf_counter() - began)
    return best


def median_of_runs(
    measure: Callable[[], dict[str, Measurement]], runs: int
) -> dict[str, Measurement]:
    """Measures several times, and returns each contender's median rate and latency."""
    results = [measure() for _ in range(runs)]
    return {
        name: last._replace(
            sentences_per_second=statistics.median(
                run[name].sentences_per_second for run in results
            ),
            latency=statistics.median(run[name].latency for run in results),
        )
        for name, last in results[-1].items()
    }


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """Formats rows as a Markdown table; the first is the header."""
    header, *body = rows
    return (
        "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body]) + "\n"
    )


def take_turns(run: Callable[..., None], cases: Sequence[tuple[Any, ...]]) -> None:
    """Calls run(*case, ready, turn) in a process for each case, and exits when all have ended.

    So they can compile at once, wait at the barrier `ready`, and be timed under the lock `turn`.
    """
    context = multiprocessing.get_context("spawn")
    ready, turn = context.Barrier(len(cases)), context.Lock()
    workers = [context.Process(target=run, args=(*case, ready, turn)) for case in cases]
    for worker in workers:
        worker.start()
    while running := [worker.sentinel for worker in workers if worker.is_alive()]:
        multiprocessing.connection.wait(running)
        if any(worker.exitcode for worker in workers):
            ready.abort()
    raise SystemExit(any(worker.exitcode for worker in workers))
