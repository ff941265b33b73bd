"""`pys2s bench`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from pys2s.cli.runtime import Encoding, ModelFolder, Runtime
from pys2s.errors import InputError
from pys2s.options import USUAL_BEAM_SIZE, DecodingOptions
from pys2s.text.lines import iterate_lines


def bench(
    model: ModelFolder = None,
    *,
    source: Annotated[
        Path | None,
        typer.Option("--input", "-i", help="Sentences to time; by default, made-up ones."),
    ] = None,
    sentences: Annotated[
        int | None, typer.Option(min=1, help="Most sentences: 500 by default, 8,192 on CUDA.")
    ] = None,
    encoding: Encoding = "utf-8",
    beam_size: int = USUAL_BEAM_SIZE,
    num_hypotheses: int = DecodingOptions.num_hypotheses,
    length_penalty: float = DecodingOptions.length_penalty,
    max_decoding_length: int | None = None,
    max_batch_size: int | None = None,
    runtime: Runtime,
) -> None:
    """Time a model beside pure PyTorch, and compare their outputs."""
    from rich.console import Console
    from rich.table import Column, Table

    from pys2s.evaluation import comparison, samples, timing

    options = DecodingOptions(
        beam_size, num_hypotheses, length_penalty, max_decoding_length, max_batch_size
    )
    if runtime.ensemble or runtime.lm or "," in runtime.device:
        raise InputError("the PyTorch baseline runs one model on one device")
    translator = runtime.open(model)
    count = sentences or (500 if runtime.device == "cpu" else 8192)
    tokenizer = translator.model.source_tokenizer
    if not tokenizer or not translator.model.target_tokenizer:
        raise InputError("only a model that translates text can be timed")
    if source:
        lines = list(itertools.islice(filter(str.strip, iterate_lines(source, encoding)), count))
        if not lines:
            raise InputError(f"{source} has no sentences")
    elif model:
        typer.echo(
            "Timing random tokens; pass -i FILE for figures that hold for your text.", err=True
        )
        lines = samples.random_sentences(tokenizer, count)
    else:
        lines = samples.french_sentences(count)
    typer.echo(
        f"{len(lines)} sentences, beam {options.beam_size}, "
        f"{translator.description}, threads: {translator.threads}"
    )
    header, *rows = timing.table(
        comparison.compare(translator, lines, options, runtime.device, runtime.compute_type)
    )
    table = Table(header[0], *(Column(name, justify="right") for name in header[1:]), box=None)
    for row in rows:
        table.add_row(*row)
    Console(width=100).print(table)
