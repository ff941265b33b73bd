"""Times this checkout and another, which take turns: on the survey's rows, or on one model.

Each checkout runs in a process of its own, so both must be built. Each runs its own survey, so both
must have the same rows. This file is also that process's program, so it imports nothing of a
checkout until then.
"""

import argparse
import operator
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

type Case = tuple[str, Callable[[], object]]


def survey_cases(shared: Path, groups: list[str] | None) -> Iterator[Case]:
    """Yields our side of the survey's rows, each with its cores set."""
    import torch

    from benchmarks.survey.command import GROUPS
    from benchmarks.survey.inputs import Inputs
    from pys2s import _native

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    _native.keep_freed_memory()
    inputs, cpus = Inputs(shared), sorted(os.sched_getaffinity(0))
    for race in (race for group in groups or GROUPS for race in GROUPS[group](inputs)):
        os.sched_setaffinity(0, cpus[-race.cores :])
        torch.set_num_threads(race.cores)
        for case, run in race.ours.items():
            yield f"{race.interface}, {case}", run
        os.sched_setaffinity(0, cpus)


def model_cases(model: Path, lines: list[str]) -> Iterator[Case]:
    """Yields one model's searches in each compute type, on one core."""
    from pys2s import Translator

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    singles = [[line] for line in lines[::4]]
    for kind in ("float32", "default", "int8"):
        translate = Translator(model, "cpu", kind, threads=1).translate
        yield f"{kind}, batched", partial(translate, lines)
        yield f"{kind}, one at a time", partial(_each, translate, singles)
        yield f"{kind}, greedy, batched", partial(translate, lines, beam_size=1)


def _each(translate: Callable[[list[str]], object], batches: list[list[str]]) -> None:
    for batch in batches:
        translate(batch)


def serve(connection: Connection) -> None:
    """Names each case in turn, and times it for as long as the parent asks."""
    arguments = connection.recv()
    if arguments.model:
        lines = arguments.data.read_text(encoding="utf-8").splitlines()
        cases = model_cases(arguments.model, lines)
    else:
        cases = survey_cases(arguments.data, arguments.groups)
    for case, run in cases:
        connection.send(case)
        while connection.recv():
            began = time.perf_counter()
            run()
            connection.send(time.perf_counter() - began)
    connection.send(None)


def start(checkout: Path) -> Connection:
    ours, theirs = Pipe()
    command = [sys.executable, str(Path(__file__).resolve()), "--serve", str(theirs.fileno())]
    # Without the safe path, this folder's modules would hide those of the same name.
    settings = os.environ | {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
    subprocess.Popen(command, cwd=checkout, env=settings, pass_fds=[theirs.fileno()])
    return ours


def times_in_turn(workers: list[Connection], seconds: float) -> tuple[list[float], list[float]]:
    """Returns each worker's times for its present case, over at least four rounds."""
    times: tuple[list[float], list[float]] = [], []
    deadline = time.perf_counter() + seconds
    while len(times[0]) < 4 or time.perf_counter() < deadline:
        # They take turns at going first, too.
        for i in (0, 1) if len(times[0]) % 2 else (1, 0):
            workers[i].send(True)
            times[i].append(workers[i].recv())
    return times


def _absolute(path: str) -> Path:
    return Path(path).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout, with its extensions built")
    parser.add_argument(
        "data", type=_absolute, help="the folder with data/ and fixtures/; with --model, a text"
    )
    parser.add_argument("--model", type=_absolute, help="a model folder, in place of the survey")
    parser.add_argument("--groups", nargs="+", help="of the survey; by default, all")
    parser.add_argument("--only", default="", help="a regular expression for the cases")
    parser.add_argument("--seconds", type=float, default=2, help="the least time for a case")
    arguments = parser.parse_args()
    workers = [start(arguments.other.resolve()), start(Path(__file__).resolve().parents[1])]
    for worker in workers:
        worker.send(arguments)
    print("| case | other's best, ms | this one's, ms | median speed-up |")
    print("| --- | --- | --- | --- |")
    while True:
        other_case, case = (worker.recv() for worker in workers)
        if other_case != case:
            raise SystemExit(f"the surveys differ: {other_case} beside {case}")
        if case is None:
            return
        if re.search(arguments.only, case):
            other, this = times_in_turn(workers, arguments.seconds)
            # A machine's speed drifts, so only neighbouring runs are compared.
            ratio = statistics.median(map(operator.truediv, other, this))
            cells = [
                case,
                f"{min(other) * 1000:.1f}",
                f"{min(this) * 1000:.1f}",
                f"{ratio:.3f}×",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
        for worker in workers:
            worker.send(False)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(Connection(int(sys.argv[2])))
    else:
        main()
