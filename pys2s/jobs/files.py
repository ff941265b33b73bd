"""Translates and scores files, line for line."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pys2s.errors import InputError, SentenceError
from pys2s.jobs.output import open_output
from pys2s.options import DecodingOptions
from pys2s.results import Translation
from pys2s.text.lines import read_blocks, read_lines, read_pairs
from pys2s.translator import Translator


def translate_file(
    translator: Translator, source: Path | None, output: Path | None, options: DecodingOptions
) -> int:
    """Returns how many translations were cut off at the length limit."""
    lines = truncated = 0
    with open_output(output, [source]) as stream:
        for block in read_blocks(source):
            with _numbering_lines(source or "standard input", lines):
                for result in translator.translate_iterable(block, **dataclasses.asdict(options)):
                    lines += 1
                    truncated += bool(result.hypotheses) and result.hypotheses[0].truncated
                    text = (
                        _n_best(lines, result) if options.num_hypotheses > 1 else f"{result.text}\n"
                    )
                    stream.write(text.encode())
            stream.flush()
    return truncated


def score_files(
    translator: Translator, source: Path | None, target: Path, output: Path | None
) -> None:
    """Writes each target's log-probability and its number of tokens."""
    if not source and translator.model.config.encoder:
        raise InputError("this model scores translations: give their sources too")
    sources, targets = read_pairs(source, target) if source else (None, read_lines(target))
    with (
        open_output(output, [target, source or target]) as stream,
        _numbering_lines(f"{source} or {target}" if source else target, 0),
    ):
        for hypothesis in translator.score(sources, targets):
            stream.write(f"{hypothesis.log_prob:.6f}\t{len(hypothesis.ids)}\n".encode())


def _n_best(number: int, result: Translation) -> str:
    return "".join(f"{number}\t{found.score:.6f}\t{found.text}\n" for found in result.hypotheses)


@contextmanager
def _numbering_lines(name: object, before: int) -> Iterator[None]:
    try:
        yield
    except SentenceError as error:
        raise InputError(f"{name}, line {before + error.index + 1} {error.problem}") from error
