"""Attention between the words of given pairs of sentences."""

from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np

from pys2s.decoding.alignment import strongest_pairs, word_attention
from pys2s.decoding.conventions import conventions_of
from pys2s.errors import SentenceError
from pys2s.options import TaskKeywords, parse_options
from pys2s.translator import Translator

_PAIRS_AT_A_TIME = 1024


class AlignedPair(NamedTuple):
    """The words of two sentences, the attention between them, and their alignment."""

    source: list[str]
    target: list[str]
    attention: np.ndarray  # [target words, source words]
    pairs: list[tuple[int, int]]


def align_pairs(
    translator: Translator, sources: list[str], targets: list[str], **task: Unpack[TaskKeywords]
) -> Iterator[AlignedPair]:
    """Yields the word alignment of each pair. Words are what white space separates."""
    for first in range(0, len(sources), _PAIRS_AT_A_TIME):
        end = first + _PAIRS_AT_A_TIME
        pairs = list(zip(sources[first:end], targets[first:end], strict=True))
        try:
            yield from _align(translator, pairs, task)
        except SentenceError as error:
            raise SentenceError(first + error.index, error.problem) from None


def _align(
    translator: Translator, pairs: list[tuple[str, str]], task: TaskKeywords
) -> Iterator[AlignedPair]:
    """Aligns one batch of pairs, by the attention from scoring each target."""
    model = translator.model
    texts = [[text if text.strip() else "." for text in side] for side in zip(*pairs, strict=True)]
    scored = translator.score(*texts, return_attention=True, **task)
    conventions = conventions_of(model, parse_options(**task))
    source_format, source_tokenizer = conventions.source, conventions.source_tokenizer
    assert source_tokenizer and model.target_tokenizer and source_format
    prefix_length = len(source_format.prefix_ids)
    for (source, target), hypothesis in zip(pairs, scored, strict=True):
        source_words, target_words = source.split(), target.split()
        source_numbers = source_tokenizer.words_of(source)
        target_numbers = model.target_tokenizer.words_of(target)
        assert hypothesis.attention is not None
        weights = hypothesis.attention[: len(target_numbers), prefix_length:][
            :, : len(source_numbers)
        ]
        shape = (len(target_words), len(source_words))
        weights = word_attention(weights, source_numbers, target_numbers, shape)
        yield AlignedPair(source_words, target_words, weights, strongest_pairs(weights))
