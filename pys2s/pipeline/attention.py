"""Turns the engine's attention weights into word alignments and replacements for unknowns."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pys2s.decoding.alignment import align, unknown_sources
from pys2s.decoding.conventions import Conventions
from pys2s.model.ensemble import AnyModel
from pys2s.options import DecodingOptions
from pys2s.results import Hypothesis, Translation
from pys2s.text.tokenizer import Tokenizer


def empty_hypothesis(options: DecodingOptions) -> Hypothesis:
    """Returns a hypothesis without tokens, with empty attention and alignment if asked for."""
    attention = np.zeros((0, 0), np.float32) if options.return_attention else None
    alignment: list[tuple[int, int]] | None = [] if options.return_alignment else None
    return dataclasses.replace(Hypothesis.empty(), attention=attention, alignment=alignment)


def process_for_sources(
    translations: list[Translation],
    model: AnyModel,
    conventions: Conventions,
    source_ids: list[list[int]],
    originals: Sequence[Any] | None,
) -> list[Translation]:
    """Applies the attention options, in place, to translations of source ids.

    The encoder's prefix and suffix are left out of alignments, and a reversed source is put back in
    order. `originals` are the sources as the caller gave them: text, tokens or ids.
    """
    options, encoder = conventions.options, conventions.source
    assert encoder is not None
    source, target = conventions.source_tokenizer, model.target_tokenizer
    for i, (translation, ids) in enumerate(zip(translations, source_ids, strict=True)):
        tokens = []
        words = list(range(len(ids)))
        if source and (options.return_alignment or options.replace_unknowns):
            tokens = _source_tokens(originals[i] if originals else ids, source)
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
            _set_alignment(hypothesis, weights, words, model, options)
        if translation.hypotheses:
            translation.text = translation.hypotheses[0].text
    return translations


def process_for_memory(
    translations: list[Translation], model: AnyModel, options: DecodingOptions, mask: np.ndarray
) -> None:
    """Applies the attention options, in place, to translations of a caller's memory.

    The engine never saw the masked positions, so they get columns of zeros.
    """
    for translation, unmasked in zip(translations, mask, strict=True):
        for hypothesis in translation.hypotheses:
            padded = np.zeros((len(hypothesis.ids), len(unmasked)), np.float32)
            padded[:, unmasked] = hypothesis.attention
            hypothesis.attention = padded
            _set_alignment(hypothesis, padded, range(len(unmasked)), model, options)


def _source_tokens(sentence: Any, tokenizer: Tokenizer) -> list[str]:
    """Returns the tokens of a sentence that is text, tokens or ids."""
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
    """Replaces each unknown token with the source token that it attended to most."""
    places = unknown_sources(weights, hypothesis.ids, target.unk_id)
    for place, position in places.items():
        hypothesis.tokens[place] = target.token_for(source.join([[tokens[position]]])[0])
    if places:
        pairs = zip(hypothesis.ids, hypothesis.tokens, strict=True)
        kept = [token for id, token in pairs if id not in target.special_ids]
        hypothesis.text = target.join([kept])[0]


def _set_alignment(
    hypothesis: Hypothesis,
    weights: np.ndarray,
    source_words: Sequence[int],
    model: AnyModel,
    options: DecodingOptions,
) -> None:
    """Sets the word alignment if it was asked for, and drops the attention unless that was."""
    if options.return_alignment:
        tokenizer = model.target_tokenizer
        if tokenizer:
            words = tokenizer.word_numbers(hypothesis.tokens)
        else:
            words = [-1 if id == model.eos_id else i for i, id in enumerate(hypothesis.ids)]
        hypothesis.alignment = align(weights, source_words, words)
    if not options.return_attention:
        hypothesis.attention = None
