"""Reads pairs of lines for training, and says which it leaves out."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pys2s.errors import InputError
from pys2s.text.lines import read_aligned, read_lines
from pys2s.text.tokenizer import normalize

_MOST_HELD_OUT = 1000
_LINES_NAMED = 5


class Pair(NamedTuple):
    source: str
    target: str
    line: int = 0


class CorpusFiles(NamedTuple):
    """The files to train on, and those to validate on. A language model has no sources."""

    source: Path | None
    target: Path
    valid_source: Path | None
    valid_target: Path | None


def read_splits(
    files: CorpusFiles, has_sources: bool, encoding: str, say: Callable[[str], None]
) -> tuple[list[Pair], list[Pair]]:
    """Returns the training and validation pairs, holding some out if no files give the latter."""
    source, target, valid_source, valid_target = files
    if bool(source) != has_sources or bool(valid_source) != (has_sources and bool(valid_target)):
        raise InputError(
            "a language model (--preset lm) takes no source files; any other model needs a "
            "source for each target file"
        )
    pairs = _read(source, target, encoding, say)
    if valid_target:
        return pairs, _read(valid_source, valid_target, encoding, say)
    return hold_out(pairs, say)


def _read(
    source: Path | None, target: Path, encoding: str, say: Callable[[str], None]
) -> list[Pair]:
    """Reads aligned lines, without the pairs that have a blank side."""
    if source:
        sources, targets = read_aligned([source, target], encoding)
    else:
        targets = read_lines(target, encoding)
        sources = [""] * len(targets)
    pairs = list(map(Pair, sources, targets, range(1, len(targets) + 1)))
    usable = [bool(normalize(p.target) and (normalize(p.source) or not source)) for p in pairs]
    return keep(pairs, usable, f"{target}: with a blank side", say)


def keep(
    pairs: list[Pair], usable: list[bool], reason: str, say: Callable[[str], None]
) -> list[Pair]:
    """Returns the usable pairs, and reports the line numbers of the others."""
    if not any(usable):
        raise InputError(f"no pair is left to use ({reason}: {len(pairs):,})")
    if lines := sorted(
        pair.line for pair, is_usable in zip(pairs, usable, strict=True) if not is_usable
    ):
        named = ", ".join(map(str, lines[:_LINES_NAMED]))
        if len(lines) > _LINES_NAMED:
            named += ", ..."
        say(f"{reason}, {len(lines):,} left out (line {named})")
    return [pair for pair, is_usable in zip(pairs, usable, strict=True) if is_usable]


def keep_short(
    pairs: list[Pair],
    lengths: list[tuple[int, int]],
    limit: int,
    name: Path,
    say: Callable[[str], None],
) -> list[Pair]:
    """Drops empty and overlong pairs. `lengths` count the tokens of each side."""
    usable = [
        (source > 0 or not pair.source) and source <= limit and 0 < target <= limit
        for pair, (source, target) in zip(pairs, lengths, strict=True)
    ]
    return keep(pairs, usable, f"{name}: with more than {limit} tokens, or none", say)


def hold_out(pairs: list[Pair], say: Callable[[str], None]) -> tuple[list[Pair], list[Pair]]:
    """Splits pairs into training and validation. The repeats of a source stay together."""
    keys = list(dict.fromkeys(pair.source or pair.target for pair in pairs))
    if len(keys) < 2:
        raise InputError("there is too little data to hold some out for validation")
    held = set(random.Random(0).sample(keys, min(max(1, len(keys) // 20), _MOST_HELD_OUT)))
    training = [pair for pair in pairs if (pair.source or pair.target) not in held]
    validation = [pair for pair in pairs if (pair.source or pair.target) in held]
    say(f"{len(validation):,} pairs are held out for validation")
    return training, validation
