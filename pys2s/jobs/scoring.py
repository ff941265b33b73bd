"""Scores files, line for line."""

from pathlib import Path
from typing import Unpack

from pys2s.errors import InputError, SentenceError
from pys2s.jobs.output import open_output
from pys2s.options import TaskKeywords
from pys2s.text.lines import read_aligned, read_lines
from pys2s.translator import Translator


def score_files(
    translator: Translator,
    source: Path | None,
    target: Path,
    output: Path | None,
    encoding: str = "utf-8",
    **task: Unpack[TaskKeywords],
) -> None:
    """Writes each target's log-probability and its number of tokens."""
    if not source and translator.model.config.encoder:
        raise InputError("this model scores translations: give their sources too")
    sources = None
    if source:
        sources, targets = read_aligned([source, target], encoding)
    else:
        targets = read_lines(target, encoding)
    with open_output(output, [target, source or target]) as stream:
        try:
            scored = translator.score(sources, targets, **task)
        except SentenceError as error:
            name = f"{source} or {target}" if source else target
            raise InputError(f"{name}, line {error.index + 1} {error.problem}") from error
        stream.writelines(f"{each.log_prob:.6f}\t{len(each.ids)}\n".encode() for each in scored)
