"""What attention tells about a hypothesis: which source word each of its words came from."""

from collections.abc import Sequence

import numpy as np


def align(
    attention: np.ndarray, source_words: Sequence[int], target_words: Sequence[int]
) -> list[tuple[int, int]]:
    """Pairs each target word with the source word that its tokens attended to most.

    The lists give each token's word, or -1 for a token of none. `attention` is [target, source].
    """
    by_source, by_target = _membership(source_words), _membership(target_words)
    if not by_source.size:
        return []
    weights = by_target @ attention @ by_source.T
    return [(int(source), target) for target, source in enumerate(weights.argmax(1))]


def unknown_sources(attention: np.ndarray, ids: Sequence[int], unk: int) -> dict[int, int]:
    """For the place of each unknown token, the source position that it attended to most."""
    return {i: int(attention[i].argmax()) for i, token in enumerate(ids) if token == unk}


def pharaoh(alignment: Sequence[tuple[int, int]]) -> str:
    return " ".join(f"{source}-{target}" for source, target in alignment)


def _membership(words: Sequence[int]) -> np.ndarray:
    return np.equal.outer(np.arange(max(words, default=-1) + 1), words).astype(np.float32)
