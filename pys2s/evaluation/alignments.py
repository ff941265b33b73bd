"""Attention between the words of given pairs of sentences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pys2s.decoding.alignment import strongest, word_attention
from pys2s.errors import SentenceError
from pys2s.translator import Translator

_PAIRS_AT_A_TIME = 1024


class Aligned(NamedTuple):
    source: list[str]
    target: list[str]
    attention: np.ndarray  # [target words, source words]
    pairs: list[tuple[int, int]]


def align_pairs(
    translator: Translator, sources: list[str], targets: list[str]
) -> Iterator[Aligned]:
    """Words are what white space separates."""
    for first in range(0, len(sources), _PAIRS_AT_A_TIME):
        pairs = list(
            zip(
                *(side[first : first + _PAIRS_AT_A_TIME] for side in (sources, targets)),
                strict=True,
            )
        )
        try:
            yield from _align(translator, pairs)
        except SentenceError as error:
            raise SentenceError(first + error.index, error.problem) from None


def _align(translator: Translator, pairs: list[tuple[str, str]]) -> Iterator[Aligned]:
    model = translator.model
    texts = [[text if text.strip() else "." for text in side] for side in zip(*pairs, strict=True)]
    scored = translator.score(*texts, return_attention=True)
    assert model.source_tokenizer and model.target_tokenizer and model.config.encoder
    skipped = len(model.config.encoder.prefix_ids)
    for (source, target), hypothesis in zip(pairs, scored, strict=True):
        words = source.split(), target.split()
        numbers = model.source_tokenizer.words_of(source), model.target_tokenizer.words_of(target)
        assert hypothesis.attention is not None
        weights = hypothesis.attention[: len(numbers[1]), skipped:][:, : len(numbers[0])]
        weights = word_attention(weights, *numbers, (len(words[1]), len(words[0])))
        yield Aligned(*words, weights, strongest(weights))
