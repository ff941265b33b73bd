"""Times pys2s and its rivals at one job."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pys2s.speed.timing import identical_share
from pys2s.training.trainer import torch_threads

# Returns a list of answers, or None where the two sides' answers cannot be compared.
Run = Callable[[], Any]


class Race(NamedTuple):
    """One job to time. Each of `ours` becomes a row, beside the fastest of the `rivals`."""

    interface: str
    rivals: Mapping[str, Run]
    ours: Mapping[str, Run]
    rounds: int = 2
    cores: int = 1


class Row(NamedTuple):
    """One of our cases beside its fastest rival. `identical` is the share of equal answers."""

    interface: str
    case: str
    rival: str
    rival_seconds: float
    seconds: float
    identical: float | None

    @property
    def ratio(self) -> float:
        return self.rival_seconds / self.seconds

    def cells(self) -> list[str]:
        times = (f"{1000 * each:,.1f}" for each in (self.rival_seconds, self.seconds))
        same = "" if self.identical is None else f"{self.identical:.1%}"
        return [f"{self.ratio:.1f}×", self.interface, self.case, self.rival, *times, same]


HEADER = ["ratio", "interface", "case", "best alternative", "its ms", "our ms", "identical"]


def run_race(race: Race) -> Iterator[Row]:
    """Times a race, and yields a row for each of our cases.

    A first round warms up, and leaves the two best rivals. Each run keeps its best time.
    """
    with _on_cores(race.cores):
        runs = {**race.rivals, **race.ours}
        best, answers = {}, {}
        for name, run in runs.items():
            best[name], answers[name] = _timed(run)
        rivals = sorted(race.rivals, key=best.__getitem__)[:2]
        for name in [*rivals, *race.ours] * race.rounds:
            best[name] = min(best[name], _timed(runs[name])[0])
    rival = min(rivals, key=best.__getitem__)
    for case in race.ours:
        same = None
        if answers[case] and answers[rival]:
            same = identical_share(answers[case], answers[rival])
        yield Row(race.interface, case, rival, best[rival], best[case], same)


@contextmanager
def _on_cores(count: int) -> Iterator[None]:
    """Restricts a block to `count` cores, with the threads and commands that it starts."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        with torch_threads(count):
            yield
    finally:
        os.sched_setaffinity(0, allowed)


def uncompared(run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Run:
    """Returns a run that discards its answers, so that only its time is compared."""

    def only_run() -> None:
        run(*arguments, **keywords)

    return only_run


def _timed(run: Run) -> tuple[float, Any]:
    began = time.perf_counter()
    answers = run()
    return time.perf_counter() - began, answers
