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
        """The cost in tokens: the target's length, unless the source is far longer."""
        return max(len(self.target), len(self.source) // 8)


def make_batches(examples: list[Example], tokens: int, rng: random.Random) -> list[list[Example]]:
    """Returns shuffled batches of about `tokens` tokens, each of roughly similar lengths.

    Padding costs no matmuls, so lengths need only be near. Mixing them helps the model.
    """
    ordered = sorted(
        examples, key=lambda each: (len(each.source) + len(each.target)) * rng.uniform(1, 1.7)
    )
    # Equally long sources say nothing of the target's length, so a batch of one target length
    # would bias the model towards that length.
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
    """Returns each token's sentence and time in packed order, and the size of each time step.

    Packed order is by time step, with the longest sentence first, as in a `PackedSequence`.
    """
    ordered, order = lengths.sort(descending=True, stable=True)
    mask = torch.arange(int(ordered[0]))[:, None] < ordered
    times, ranks = mask.nonzero(as_tuple=True)
    return order[ranks], times, mask.sum(1).tolist()
