"""`pys2s translate` and `pys2s score`."""

from pathlib import Path
from typing import Annotated

import typer

from pys2s.cli.runtime import ModelFolder, OutputFile, Runtime
from pys2s.jobs.files import score_files, translate_file
from pys2s.options import DecodingOptions


def translate(
    model: ModelFolder = None,
    *,
    source: Annotated[
        Path | None, typer.Option("--input", "-i", help="By default, standard input.")
    ] = None,
    output: OutputFile = None,
    options: DecodingOptions,
    runtime: Runtime,
) -> None:
    """Translate text, one sentence a line.

    With several hypotheses, each is written as its line number, score and text, between tabs.
    """
    if truncated := translate_file(runtime.open(model), source, output, options):
        typer.echo(f"pys2s: lines truncated at the length limit: {truncated}", err=True)


def score(
    model: ModelFolder = None,
    *,
    source: Annotated[
        Path | None, typer.Option(help="Sources; a language model takes none.")
    ] = None,
    target: Annotated[Path, typer.Option(help="The translations to score.")],
    output: OutputFile = None,
    runtime: Runtime,
) -> None:
    """Write each target's log-probability and its number of tokens."""
    score_files(runtime.open(model), source, target, output)
