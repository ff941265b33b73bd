"""Puts attention into the caller's terms, and does what the options ask of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pys2s.decoding.alignment import align, unknown_sources
from pys2s.model.folder import Model
from pys2s.options import DecodingOptions
from pys2s.results import Hypothesis, Translation
from pys2s.text.tokenizer import Tokenizer


def empty_hypothesis(options: DecodingOptions) -> Hypothesis:
    attention = np.zeros((0, 0), np.float32) if options.return_attention else None
    alignment: list[tuple[int, int]] | None = [] if options.return_alignment else None
    return Hypothesis.empty(attention=attention, alignment=alignment)


def read(
    translations: list[Translation],
    model: Model,
    options: DecodingOptions,
    source_ids: list[list[int]],
    written: Sequence[Any] | None,
) -> list[Translation]:
    """For sources that the model's own encoder read. They were `written` as text, tokens or ids."""
    encoder, source, target = model.config.encoder, model.source_tokenizer, model.target_tokenizer
    assert encoder
    for i, (translation, ids) in enumerate(zip(translations, source_ids, strict=True)):
        tokens, words = [], list(range(len(ids)))
        if source and (options.return_alignment or options.replace_unknowns):
            tokens = _tokens(written[i] if written else ids, source)
            words = source.word_numbers(tokens)
        for hypothesis in translation.hypotheses:
            if not hypothesis.ids:
                continue
            assert hypothesis.attention is not None
            weights = hypothesis.attention[:, len(encoder.prefix_ids) :][:, : len(ids)]
            if encoder.reverse:
                weights[...] = weights[:, ::-1]
            if options.replace_unknowns and source and target and tokens:
                _replace_unknowns(hypothesis, weights, tokens, source, target)
            _finish(hypothesis, weights, words, model, options)
        if translation.hypotheses:
            translation.text = translation.hypotheses[0].text
    return translations


def read_given(
    translations: list[Translation], model: Model, options: DecodingOptions, mask: np.ndarray
) -> None:
    """For a caller's memory, whose masked positions the engine never saw."""
    for translation, real in zip(translations, mask, strict=True):
        for hypothesis in translation.hypotheses:
            placed = np.zeros((len(hypothesis.ids), len(real)), np.float32)
            placed[:, real] = hypothesis.attention
            hypothesis.attention = placed
            _finish(hypothesis, placed, range(len(real)), model, options)


def _tokens(sentence: Any, tokenizer: Tokenizer) -> list[str]:
    if isinstance(sentence, str):
        return tokenizer.split([sentence])[0]
    return [item if isinstance(item, str) else tokenizer.tokens[item] for item in sentence]


def _replace_unknowns(
    hypothesis: Hypothesis,
    weights: np.ndarray,
    tokens: list[str],
    source: Tokenizer,
    target: Tokenizer,
) -> None:
    places = unknown_sources(weights, hypothesis.ids, target.unk_id)
    for place, position in places.items():
        hypothesis.tokens[place] = source.join([[tokens[position]]])[0]
    if places:
        pairs = zip(hypothesis.ids, hypothesis.tokens, strict=True)
        kept = [token for id, token in pairs if id not in target.special_ids]
        hypothesis.text = target.join([kept])[0]


def _finish(
    hypothesis: Hypothesis,
    weights: np.ndarray,
    source_words: Sequence[int],
    model: Model,
    options: DecodingOptions,
) -> None:
    if options.return_alignment:
        tokenizer = model.target_tokenizer
        words = [-1 if id == model.config.eos_id else i for i, id in enumerate(hypothesis.ids)]
        words = tokenizer.word_numbers(hypothesis.tokens) if tokenizer else words
        hypothesis.alignment = align(weights, source_words, words)
    if not options.return_attention:
        hypothesis.attention = None
