"""What attention tells about a hypothesis: which source word each of its words came from."""

from collections.abc import Sequence

import numpy as np


def align(
    attention: np.ndarray, source_words: Sequence[int], target_words: Sequence[int]
) -> list[tuple[int, int]]:
    """Pairs each target word with the source word that its tokens attended to most.

    The lists give each token's word, or -1 for a token of none. `attention` is [target, source].
    """
    shape = (max(target_words, default=-1) + 1, max(source_words, default=-1) + 1)
    return strongest(word_attention(attention, source_words, target_words, shape))


def word_attention(
    attention: np.ndarray,
    source_words: Sequence[int],
    target_words: Sequence[int],
    shape: tuple[int, int],
) -> np.ndarray:
    """[target words, source words]: the mean over a target word's tokens."""
    by_target, by_source = (
        np.equal.outer(np.arange(count), words).astype(np.float32)
        for count, words in zip(shape, (target_words, source_words), strict=True)
    )
    return by_target @ attention @ by_source.T / np.maximum(by_target.sum(1, keepdims=True), 1)


def strongest(weights: np.ndarray) -> list[tuple[int, int]]:
    return [(int(row.argmax()), target) for target, row in enumerate(weights) if row.any()]


def unknown_sources(attention: np.ndarray, ids: Sequence[int], unk: int) -> dict[int, int]:
    """For the place of each unknown token, the source position that it attended to most."""
    return {i: int(attention[i].argmax()) for i, token in enumerate(ids) if token == unk}


def pharaoh(alignment: Sequence[tuple[int, int]]) -> str:
    return " ".join(f"{source}-{target}" for source, target in alignment)
