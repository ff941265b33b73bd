"""Compiled steps beside the same steps uncompiled, in `beam_search` at beam 5 on one thread.

The weights are seeded, and every search runs for a fixed number of steps.
"""

import argparse
import copy
import functools
import time
from collections.abc import Callable
from typing import Any

import torch

import pys2s
from benchmarks.common import markdown
from tests.decoders import DECODERS

# The width of each decoder's states, and its vocabulary. A pointer's is its source.
SIZES = {
    "StackedLstm": (512, 10_000),
    "OneHotCells": (256, 100),
    "TiedLanguageModel": (256, 10_000),
    "ConcatenatedAdditive": (256, 5_000),
    "Bahdanau": (512, 10_000),
    "GeneralWithFeeding": (512, 10_000),
    "DotByEinsum": (256, 1_000),
    "FixedPositions": (256, 3_000),
    "Captioning": (512, 10_000),
    "Location": (320, 100),
    "Coverage": (256, 100),
    "FeatureMap": (256, 100),
    "MultiHeadModule": (256, 5_000),
    "MultiHeadByHand": (512, 5_000),
    "PointerGenerator": (256, 10_000),
    "Pointer": (256, 100),
    "NormalizedLstm": (512, 1_000),
    "NormalizedGru": (256, 10_000),
}
SOURCE_LENGTH = STEPS = 25


def timed(step: Any, arguments: dict[str, Any]) -> tuple[float, list[list[int]]]:
    """Returns a search's seconds, and each sentence's best ids."""
    # A step may write to its state.
    arguments = arguments | {"state": copy.deepcopy(arguments["state"])}
    began = time.perf_counter()
    found = pys2s.beam_search(step, bos_id=1, max_decoding_length=STEPS, **arguments)
    return time.perf_counter() - began, [hypotheses[0].ids for hypotheses in found]


def best_in_turn(runs: list[Callable[[], tuple[float, Any]]], seconds: float) -> list[tuple[float, Any]]:
    """Returns each run's quickest result, after they have taken turns for so long."""
    deadline = time.perf_counter() + seconds
    rounds = [[run() for run in runs]]
    while time.perf_counter() < deadline:
        rounds.append([run() for run in runs])
    return [min(results) for results in zip(*rounds, strict=True)]


def row_of(name: str, device: str, seconds: float) -> list[str]:
    torch.manual_seed(0)
    with torch.device(device):
        decoder = DECODERS[name](*SIZES[name])
        batch, single, other = (decoder.arguments(*sizes) for sizes in ((32, SOURCE_LENGTH), (1, SOURCE_LENGTH), (1, 19)))
    compiled = pys2s.compile(decoder, threads=1)
    first, _ = timed(compiled, single)
    new_length, _ = timed(compiled, other)
    cells = [name, "{} / {:,}".format(*SIZES[name])]
    for arguments in (single, batch):
        runs: Any = [functools.partial(timed, step, arguments) for step in (decoder, compiled)]
        (eager, expected), (ours, found) = best_in_turn(runs, seconds)
        cells += [f"{1000 * ours:.1f}", f"{eager / ours:.1f}×"]
    same = sum(a == b for a, b in zip(found, expected, strict=True))
    return [*cells, f"{same} of {len(found)}", f"{first:.2f}", f"{1000 * new_length:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each figure")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    header = ["decoder", "width / vocabulary", "one input, ms", "gain", "batch of 32, ms", "gain"]
    header += ["same output", "first search, s", "first at a new length, ms"]
    print(markdown([header, *(row_of(name, arguments.device, arguments.seconds) for name in arguments.only)]))


if __name__ == "__main__":
    main()
