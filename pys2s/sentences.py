"""Between what users hand over or get back, and the ids that the engine works on."""

import functools
import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pys2s.engine.workspace import Found
from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.model.config import EncoderConfig
from pys2s.model.folder import Model
from pys2s.results import Hypothesis, Translation
from pys2s.text.tokenizer import Tokenizer


def iterate(sentences: Any) -> Iterator[Any]:
    if isinstance(sentences, str | bytes | Mapping) or not isinstance(sentences, Iterable):
        raise InputError(f"expected sentences, not one {type(sentences).__name__}")
    return iter(sentences)


def encode_text(lines: Sequence[str], tokenizer: Tokenizer | None, threads: int) -> list[list[int]]:
    if not tokenizer:
        raise ModelError(
            "this model has no tokenizer: pass ids to translate_batch, or a memory to decode"
        )
    for index, line in enumerate(lines):
        if not isinstance(line, str):
            raise SentenceError(index, f"is {type(line).__name__}, not text")
    try:
        "".join(lines).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode: {error}") from error
    return tokenizer.encode(lines, threads)


def encode_tokens(
    sentences: Sequence[Any], tokenizer: Tokenizer | None, vocab_size: int
) -> list[list[int]]:
    """Takes each sentence as tokens, or as ids in a list, array or tensor."""
    encoded = []
    for index, sentence in enumerate(sentences):
        items = sentence.tolist() if hasattr(sentence, "tolist") else sentence
        if not isinstance(items, list | tuple):
            raise SentenceError(index, f"is {type(sentence).__name__}, not a list of tokens or ids")
        kinds = set(map(type, items))
        if kinds == {str} and tokenizer:
            if token := tokenizer.impossible_token(items):
                raise SentenceError(index, f"has {token!r}, which is not one of the model's pieces")
            items = tokenizer.to_ids(items)
        elif kinds != {int} and not all(issubclass(kind, numbers.Integral) for kind in kinds):
            raise SentenceError(
                index,
                "must be all tokens or all ids"
                if tokenizer
                else "must be ids: this model has no tokenizer",
            )
        if items and not (min(items) >= 0 and max(items) < vocab_size):
            raise SentenceError(index, f"has an id outside the vocabulary of {vocab_size}")
        encoded.append(items)
    return encoded


def check_lengths(lengths: list[int], limit: int) -> None:
    if (longest := max(lengths, default=0)) > limit:
        raise SentenceError(lengths.index(longest), f"has {longest} tokens; the limit is {limit}")


def build_translations(results: list[Found], model: Model, threads: int) -> list[Translation]:
    tokenizer = model.target_tokenizer
    best = [found[0][0] if found else () for found in results]
    texts = tokenizer.decode(best, threads) if tokenizer else [""] * len(best)
    expand = functools.partial(_build_hypotheses, tokenizer, model.config.eos_id)
    return list(map(Translation, texts, results, itertools.repeat(expand)))


def _build_hypotheses(tokenizer: Tokenizer | None, eos: int, found: Found) -> list[Hypothesis]:
    return [
        Hypothesis(
            tokenizer.decode([ids])[0] if tokenizer else "",
            [tokenizer.tokens[i] for i in ids] if tokenizer else [],
            list(ids),
            np.frombuffer(log_probs, np.float32).tolist(),
            score,
            log_prob,
            ids[-1] != eos,
            *attention,
        )
        for ids, log_probs, score, log_prob, *attention in found
    ]


def empty_translation(with_attention: bool) -> Translation:
    attention = np.zeros((0, 0), np.float32) if with_attention else None
    return Translation("", [Hypothesis("", [], [], [], 0.0, 0.0, False, attention)])


def place_attention(translation: Translation, positions: Any, width: int) -> None:
    """Moves column i of each hypothesis's attention to `positions[i]`."""
    for hypothesis in translation.hypotheses:
        placed = np.zeros((len(hypothesis.ids), width), np.float32)
        placed[:, positions] = hypothesis.attention
        hypothesis.attention = placed


def unreverse_attention(translation: Translation, encoder: EncoderConfig) -> None:
    """Puts the columns of a reversed source back in reading order."""
    for hypothesis in translation.hypotheses:
        assert hypothesis.attention is not None
        end = hypothesis.attention.shape[1] - len(encoder.suffix_ids)
        words = hypothesis.attention[:, len(encoder.prefix_ids) : end]
        words[...] = words[:, ::-1]
