"""Cuts examples into batches of similar length, and packs those step by step."""

import random
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Example(NamedTuple):
    source: Any  # what `Seq2Seq.encode` takes for one sentence
    target: list[int]  # with EOS

    @property
    def size(self) -> int:
        """Target tokens, unless the source is so much longer that it makes most of the work."""
        return max(len(self.target), len(self.source) // 8)


def make_batches(examples: list[Example], tokens: int, rng: random.Random) -> list[list[Example]]:
    """Padding costs no products, so lengths need only be near. Mixing them helps the model."""
    ordered = sorted(
        examples, key=lambda each: (len(each.source) + len(each.target)) * rng.uniform(1, 1.7)
    )
    # Where sources tell nothing of length, each batch of one length would sway the model to it.
    if len({len(example.source) for example in examples}) == 1:
        rng.shuffle(ordered)
    batches: list[list[Example]] = [[]]
    filled = 0
    for example in ordered:
        if batches[-1] and filled + example.size > tokens:
            batches.append([])
            filled = 0
        batches[-1].append(example)
        filled += example.size
    rng.shuffle(batches)
    return batches


def packing(lengths: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """The sentence and time of each token, step by step and the longest first; each step's size."""
    ordered, order = lengths.sort(descending=True, stable=True)
    real = torch.arange(int(ordered[0]))[:, None] < ordered
    times, ranks = real.nonzero(as_tuple=True)
    return order[ranks], times, real.sum(1).tolist()
