"""Compiled steps beside the same steps uncompiled, at other sizes than their own benchmark's."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

import pys2s
from benchmarks.compiled_steps import timed
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race
from tests.decoders import DECODERS

# A decoder, its width and vocabulary, and the source's length.
_CASES = (
    ("Bahdanau", 128, 500, 8),
    ("GeneralWithFeeding", 768, 20_000, 40),
    ("Location", 256, 60, 200),
    ("PointerGenerator", 384, 5_000, 120),
)


def races(inputs: Inputs) -> Iterator[Race]:
    for name, width, vocabulary, length in _CASES:
        torch.manual_seed(0)
        decoder = DECODERS[name](width, vocabulary)
        compiled = pys2s.compile(decoder, threads=1)
        sizes = f"{width} wide, vocabulary of {vocabulary:,}"
        for batch in (1, 16):
            search = functools.partial(_best_ids, decoder.arguments(batch, length))
            yield Race(
                "`compile`",
                {"the step uncompiled": functools.partial(search, decoder)},
                {f"{name}, {sizes}, {batch} × {length}": functools.partial(search, compiled)},
            )


def _best_ids(arguments: dict[str, Any], step: Any) -> list[Any]:
    return timed(step, arguments)[1]
