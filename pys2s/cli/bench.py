"""`pys2s bench`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from pys2s.cli.runtime import Encoding, ModelFolder, Runtime
from pys2s.errors import InputError
from pys2s.options import USUAL_BEAM_SIZE, USUAL_LENGTH_PENALTY, DecodingOptions
from pys2s.text.lines import iterate_lines
from pys2s.translator import Translator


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
    num_hypotheses: int = 1,
    length_penalty: float = USUAL_LENGTH_PENALTY,
    max_decoding_length: int | None = None,
    max_batch_size: int | None = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each op instead, and count the fallbacks.")
    ] = False,
    runtime: Runtime,
) -> None:
    """Time a model beside pure PyTorch, and compare their outputs."""
    options = DecodingOptions(
        beam_size=beam_size,
        num_hypotheses=num_hypotheses,
        length_penalty=length_penalty,
        max_decoding_length=max_decoding_length,
        max_batch_size=max_batch_size,
    )
    if not profile and (runtime.ensemble or runtime.lm or "," in runtime.device):
        raise InputError("the PyTorch baseline runs one model on one device")
    translator = runtime.open(model)
    count = sentences or (500 if runtime.device == "cpu" else 8192)
    lines = _sentences(translator, source, encoding, count, is_bundled=model is None)
    typer.echo(
        f"{len(lines)} sentences, beam {options.beam_size}, "
        f"{translator.description}, threads: {translator.threads}"
    )
    # Only the comparison needs torch, which is slow to import.
    if profile:
        from pys2s.evaluation import profiling

        report = profiling.profile(translator, lines, options)
        _print_table(report.table)
        typer.echo("\n".join(report.notes))
    else:
        from pys2s.evaluation import comparison, timing

        times = comparison.compare(translator, lines, options, runtime.device, runtime.compute_type)
        _print_table(timing.table(times))


def _sentences(
    translator: Translator, source: Path | None, encoding: str, count: int, is_bundled: bool
) -> list[str]:
    """Returns the sentences to time: the first of a file, or else made-up ones."""
    from pys2s.evaluation import samples

    tokenizer = translator.model.source_tokenizer
    if not tokenizer or not translator.model.target_tokenizer:
        raise InputError("only a model that translates text can be timed")
    if source:
        lines = list(itertools.islice(filter(str.strip, iterate_lines(source, encoding)), count))
        if not lines:
            raise InputError(f"{source} has no sentences")
        return lines
    if is_bundled:
        return samples.french_sentences(count)
    typer.echo("Timing random tokens; pass -i FILE for figures that hold for your text.", err=True)
    return samples.random_sentences(tokenizer, count)


def _print_table(rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    header, *body = rows
    table = Table(header[0], *(Column(name, justify="right") for name in header[1:]), box=None)
    for row in body:
        table.add_row(*row)
    Console(width=100, markup=False).print(table)
