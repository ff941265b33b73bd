"""Turns pairs of lines into batches of similar length."""

import random

from pys2s.text.tokenizer import Tokenizer

Example = tuple[list[int], list[int]]

MAX_TRAINING_LENGTH = 250


def encode_pairs(pairs: list[tuple[str, str]], tokenizer: Tokenizer, eos_id: int) -> list[Example]:
    """Leaves out the pairs with a side longer than `MAX_TRAINING_LENGTH` tokens."""
    sources = tokenizer.encode([source for source, _ in pairs])
    targets = tokenizer.encode([target for _, target in pairs])
    return [
        (source, [*target, eos_id])
        for source, target in zip(sources, targets, strict=True)
        if max(len(source), len(target)) <= MAX_TRAINING_LENGTH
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
