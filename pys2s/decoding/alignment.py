"""Word alignment from attention: which source word each output word came from."""

from collections.abc import Sequence

import numpy as np


def align(
    attention: np.ndarray, source_words: Sequence[int], target_words: Sequence[int]
) -> list[tuple[int, int]]:
    """Pairs each target word with the source word that its tokens attended to most.

    The lists give each token's word, or -1 for a token of none. `attention` is [target, source].
    """
    shape = (max(target_words, default=-1) + 1, max(source_words, default=-1) + 1)
    return strongest_pairs(word_attention(attention, source_words, target_words, shape))


def word_attention(
    attention: np.ndarray,
    source_words: Sequence[int],
    target_words: Sequence[int],
    shape: tuple[int, int],
) -> np.ndarray:
    """Returns attention between words, [target, source], from that between tokens.

    It is summed over a source word's tokens, and averaged over a target word's.
    """
    by_target, by_source = (
        np.equal.outer(np.arange(count), words).astype(np.float32)
        for count, words in zip(shape, (target_words, source_words), strict=True)
    )
    return by_target @ attention @ by_source.T / np.maximum(by_target.sum(1, keepdims=True), 1)


def strongest_pairs(weights: np.ndarray) -> list[tuple[int, int]]:
    """Returns (source, target) for the largest weight of each row that is not all zeros."""
    return [(int(row.argmax()), target) for target, row in enumerate(weights) if row.any()]


def unknown_sources(attention: np.ndarray, ids: Sequence[int], unk: int) -> dict[int, int]:
    """Maps the index of each unknown token to the source position that it attended to most."""
    return {i: int(attention[i].argmax()) for i, token in enumerate(ids) if token == unk}


def pharaoh(alignment: Sequence[tuple[int, int]]) -> str:
    """Formats an alignment in Pharaoh format, such as `0-0 2-1`."""
    return " ".join(f"{source}-{target}" for source, target in alignment)
