"""Turns pairs of lines into batches of similar length."""

import random

from pys2s.text.tokenizer import Tokenizer

Example = tuple[list[int], list[int]]

MAX_TRAINING_LENGTH = 250


def encode_pairs(
    pairs: list[tuple[str, str]], source: Tokenizer, target: Tokenizer, eos_id: int
) -> list[Example]:
    """Leaves out the pairs with a side longer than `MAX_TRAINING_LENGTH` tokens."""
    sides = source.encode([pair[0] for pair in pairs]), target.encode([pair[1] for pair in pairs])
    return [
        (source_ids, [*target_ids, eos_id])
        for source_ids, target_ids in zip(*sides, strict=True)
        if max(len(source_ids), len(target_ids)) <= MAX_TRAINING_LENGTH
    ]


def make_batches(examples: list[Example], tokens: int, rng: random.Random) -> list[list[Example]]:
    # A little noise in the lengths mixes the batches anew each epoch, for little padding.
    ordered = sorted(examples, key=lambda pair: (len(pair[1]), len(pair[0]) + 4 * rng.random()))
    batches: list[list[Example]] = [[]]
    for example in ordered:
        longest = max(len(example[1]), len(example[0]) // 2)
        if batches[-1] and (len(batches[-1]) + 1) * longest > tokens:
            batches.append([])
        batches[-1].append(example)
    rng.shuffle(batches)
    return batches
