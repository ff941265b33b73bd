"""Checks the sentences that users pass, and turns them into ids."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from pys2s.arguments import fits, plain
from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.text.lines import MAX_LINE_LENGTH, BadLine
from pys2s.text.marks import TOO_MANY_MARKS, has_too_many_marks
from pys2s.text.tokenizer import Tokenizer


def iterate(sentences: Any) -> Iterator[Any]:
    """Returns an iterator over sentences. Refuses a single string, a mapping or a table."""
    if isinstance(sentences, str | bytes | Mapping) or not isinstance(sentences, Iterable):
        raise InputError(f"expected sentences, not one {type(sentences).__name__}")
    # Iterating over a table gives the names of its columns, or the columns themselves.
    if hasattr(sentences, "columns"):
        kind = type(sentences).__name__
        raise InputError(f'expected sentences, not a {kind}: pass a column, as in table["text"]')
    return iter(sentences)


def text_tokenizer(tokenizer: Tokenizer | None) -> Tokenizer:
    """Returns the tokenizer, or raises if the model has none."""
    if not tokenizer:
        raise ModelError(
            "this model has no tokenizer: pass ids to translate_batch, or a memory to decode"
        )
    return tokenizer


def encode_text(lines: Sequence[str], tokenizer: Tokenizer | None, threads: int) -> list[list[int]]:
    """Returns each line's ids, or raises for the first line that cannot be used."""
    for index, line in enumerate(lines):
        if problem := line_problem(line):
            raise SentenceError(index, problem)
    return text_tokenizer(tokenizer).encode(lines, threads)


def encode_lines(
    lines: list[str], tokenizer: Tokenizer, longest: int, threads: int
) -> tuple[list[list[int]], dict[int, str]]:
    """Returns each line's ids, and by index the problems of lines with too many, left empty."""
    ids = tokenizer.encode(lines, threads)
    problems = {}
    if max(map(len, ids), default=0) > longest:
        for i, line_ids in enumerate(ids):
            if len(line_ids) > longest:
                problems[i] = _too_long(len(line_ids), longest)
                ids[i] = []
    return ids, problems


def line_problem(line: Any) -> str | None:
    """Returns why a line cannot be tokenised, worded to follow "sentence 3"; or None."""
    if not isinstance(line, str):
        return line.problem if isinstance(line, BadLine) else f"is {type(line).__name__}, not text"
    if len(line) > MAX_LINE_LENGTH:
        return f"is longer than {MAX_LINE_LENGTH:,} characters"
    try:
        line.encode()
    except UnicodeEncodeError:
        return "is not valid Unicode: it has a lone surrogate"
    return TOO_MANY_MARKS if has_too_many_marks(line) else None


def encode_tokens(
    sentences: Sequence[Any], tokenizer: Tokenizer | None, vocab_size: int
) -> list[list[int]]:
    """Returns the checked ids of sentences of tokens, or of ids in a list, array or tensor."""
    encoded = []
    for index, sentence in enumerate(sentences):
        items = plain(sentence)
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


def cut_to_lengths(sentences: list[Any], lengths: Any) -> list[Any]:
    """Cuts each padded sentence to the length that the caller gave for it."""
    lengths = [plain(each) for each in lengths] if np.iterable(lengths) else None
    if lengths is None or len(lengths) != len(sentences):
        raise InputError(f"lengths must have a number for each of the {len(sentences)} sentences")
    for index, (sentence, length) in enumerate(zip(sentences, lengths, strict=True)):
        if not (fits(length, int) and isinstance(sentence, Sized) and 0 <= length <= len(sentence)):
            raise SentenceError(index, f"cannot have the length {length!r}")
    return [sentence[:length] for sentence, length in zip(sentences, lengths, strict=True)]


def without_padding(sentences: list[Any], pad_id: int | None, lists_too: bool) -> list[Any]:
    """Drops the `pad_id`s at the end of each array or tensor, and with `lists_too` of each list."""
    if pad_id is None:
        return sentences

    def unpadded(sentence: Any) -> Any:
        items = plain(sentence)
        if not isinstance(items, list | tuple) or (items is sentence and not lists_too):
            return sentence
        end = len(items)
        while end and items[end - 1] == pad_id:
            end -= 1
        return items[:end]

    return list(map(unpadded, sentences))


def check_lengths(lengths: list[int], limit: int) -> None:
    """Raises for the longest sentence if it has more than `limit` tokens."""
    if (longest := max(lengths, default=0)) > limit:
        raise SentenceError(lengths.index(longest), _too_long(longest, limit))


def _too_long(tokens: int, limit: int) -> str:
    return f"has {tokens} tokens; the limit is {limit}"


def encode_any(
    sentences: Any,
    tokenizer: Tokenizer | None,
    vocab_size: int,
    text_suffix: list[int],
    threads: int,
) -> list[list[int]]:
    """Returns the ids of sentences of text, tokens or ids. Only text gets `text_suffix`."""
    sentences = list(iterate(sentences))
    if sentences and isinstance(sentences[0], str):
        return [ids + text_suffix for ids in encode_text(sentences, tokenizer, threads)]
    return [list(ids) for ids in encode_tokens(sentences, tokenizer, vocab_size)]
