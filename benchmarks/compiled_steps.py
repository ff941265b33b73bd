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
from pys2s.nn import Seq2Seq
from pys2s.speed.samples import french_sentences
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


def best_in_turn(
    runs: list[Callable[[], tuple[float, Any]]], seconds: float
) -> list[tuple[float, Any]]:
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
        batch, single, other = (
            decoder.arguments(*sizes) | {"device": device}
            for sizes in ((32, SOURCE_LENGTH), (1, SOURCE_LENGTH), (1, 19))
        )
    compiled = pys2s.compile(decoder, threads=1)
    first, _ = timed(compiled, single)
    new_length, _ = timed(compiled, other)
    timed(compiled, batch)  # The first batch repeats the checks.
    cells = [name, "{} / {:,}".format(*SIZES[name])]
    for arguments in (single, batch):
        runs: Any = [functools.partial(timed, step, arguments) for step in (decoder, compiled)]
        (eager, expected), (ours, found) = best_in_turn(runs, seconds)
        cells += [f"{1000 * ours:.1f}", f"{eager / ours:.1f}×"]
    same = sum(a == b for a, b in zip(found, expected, strict=True))
    exact = timed(pys2s.compile(decoder, "float32", threads=1), batch)[1]
    same_exactly = sum(a == b for a, b in zip(exact, expected, strict=True))
    return [*cells, f"{same}, {same_exactly}", f"{first:.2f}", f"{1000 * new_length:.0f}"]


def bundled_rows(lines: list[str], seconds: float) -> list[list[str]]:
    """Times the bundled model's decoder, traced and as the engine describes it, from one memory."""
    module, translator = Seq2Seq.load("bundled").eval(), pys2s.Translator(threads=1)
    decoder, config = module.decoder, module.config

    @functools.partial(pys2s.compile, threads=1)
    def step(tokens: torch.Tensor, state: Any, source: Any) -> Any:
        memory = decoder.attention.prepare(*source)
        features, state, _ = decoder.step(decoder.embedding(tokens), state, memory)
        return decoder.output(features), state

    def traced(memory: Any, state: Any) -> Any:
        source = (memory.values, ~memory.padding[:, 0])
        return pys2s.beam_search(
            step,
            state,
            config.bos_id,
            config.eos_id,
            constants=source,
            pad_id=config.pad_id,
            max_decoding_length=60,
        )

    def described(memory: Any, state: Any) -> Any:
        results = translator.decode(
            memory.values, state[0], ~memory.padding[:, 0], max_decoding_length=60
        )
        return [result.hypotheses for result in results]

    def run(search: Any, batches: list[Any]) -> tuple[float, Any]:
        began = time.perf_counter()
        found = [hypotheses[0].ids for batch in batches for hypotheses in search(*batch)]
        return time.perf_counter() - began, found

    assert module.source_tokenizer
    sources = sorted(module.source_tokenizer.encode(lines), key=len)
    rows = [["bundled decoder", "engine, sentences/s", "traced", "traced / engine", "same output"]]
    for name, size, used in (("batches of 32", 32, sources), ("one input", 1, sources[::8])):
        with torch.no_grad():
            batches = [module.encode(used[i : i + size]) for i in range(0, len(used), size)]
        runs: Any = [functools.partial(run, search, batches) for search in (described, traced)]
        runs[1]()
        (own, expected), (ours, found) = best_in_turn(runs, seconds)
        same = sum(a == b for a, b in zip(found, expected, strict=True))
        rows.append(
            [
                name,
                f"{len(used) / own:,.0f}",
                f"{len(used) / ours:,.0f}",
                f"{own / ours:.0%}",
                f"{same} of {len(used)}",
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each figure")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    header = ["decoder", "width / vocabulary", "one input, ms", "gain", "batch of 32, ms", "gain"]
    header += ["same of 32: `default`, `float32`", "first search, s", "first at a new length, ms"]
    print(
        markdown(
            [
                header,
                *(row_of(name, arguments.device, arguments.seconds) for name in arguments.only),
            ]
        )
    )
    if arguments.device == "cpu":
        print(markdown(bundled_rows(french_sentences(512), 2 * arguments.seconds)))


if __name__ == "__main__":
    main()
