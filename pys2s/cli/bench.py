"""`pys2s bench`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from pys2s.cli.progress import say
from pys2s.cli.runtime import BeamSize, Encoding, LengthPenalty, ModelName, Runtime, TaskOptions
from pys2s.decoding.conventions import conventions_of
from pys2s.errors import InputError
from pys2s.extras import require_torch
from pys2s.model.pretrained import PretrainedModel
from pys2s.options import DecodingOptions
from pys2s.speed import peers, profiling, samples, timing
from pys2s.text.lines import iterate_lines
from pys2s.translator import Translator

# With these, the table fits in 80 columns.
_SHORT_HEADER = ["decoder", "lines/s", "gain", "ms alone", "gain", "same"]


def bench(
    model: ModelName = None,
    *,
    source: Annotated[
        Path | None,
        typer.Option("--input", "-i", help="Sentences to time; by default, made-up ones."),
    ] = None,
    sentences: Annotated[
        int | None,
        typer.Option(min=1, help="Most sentences: 500, or 8,192 on CUDA, or 32 for a Transformer."),
    ] = None,
    encoding: Encoding = "utf-8",
    beam_size: BeamSize = None,
    num_hypotheses: int = 1,
    length_penalty: LengthPenalty = None,
    max_decoding_length: int | None = None,
    max_batch_size: int | None = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each op instead, and count the fallbacks.")
    ] = False,
    task: TaskOptions,
    runtime: Runtime,
) -> None:
    """Time a model beside pure PyTorch, and compare their outputs.

    A pretrained Transformer is timed beside transformers and CTranslate2, if they are installed.
    """
    options = DecodingOptions(
        beam_size=beam_size,
        num_hypotheses=num_hypotheses,
        length_penalty=length_penalty,
        max_decoding_length=max_decoding_length,
        max_batch_size=max_batch_size,
        **task.keywords,
    )
    if not profile and (runtime.ensemble or runtime.lm or "," in runtime.device):
        raise InputError("the baselines run one model on one device")
    translator = runtime.open(model)
    is_pretrained = isinstance(translator.model, PretrainedModel)
    if not is_pretrained and not profile:
        require_torch()
    conventions = conventions_of(translator.model, options)
    usual_count = 500 if runtime.device == "cpu" else 8192
    if is_pretrained:
        usual_count = 32
    count = sentences or usual_count
    if not translator.model.source_tokenizer or not translator.model.target_tokenizer:
        raise InputError("only a model that translates text can be timed")
    if source:
        lines = _first_sentences(source, encoding, count)
    else:
        # Of the recurrent models, only the bundled one is known to read everyday sentences.
        language = (conventions.language or "en") if is_pretrained else None
        lines = _made_up_sentences(
            translator, "fr" if model in (None, "bundled") else language, count
        )
    typer.echo(
        f"{len(lines)} sentences, beam {conventions.options.beam_size}, "
        f"{translator.description}, threads: {translator.threads}"
    )
    if profile:
        report = profiling.profile(translator, lines, options)
        _print_table(report.table)
        typer.echo("\n".join(report.notes))
        return
    if is_pretrained:
        times = peers.compare(translator, lines, options, runtime.compute_type, say)
    else:
        from pys2s.speed import beside_pytorch  # It imports torch.

        times = beside_pytorch.compare(
            translator, lines, options, runtime.device, runtime.compute_type, say
        )
    rows = timing.table(times)[1:]
    if len(rows) == 1:
        name, rate, _, latency, *_ = rows[0]
        _print_table([["decoder", "lines/s", "ms alone"], [name, rate, latency]])
        return
    _print_table([_SHORT_HEADER, *rows])
    say('"ms alone" is for one line at a time; "gain" and "same" refer to the first row')


def _first_sentences(source: Path, encoding: str, count: int) -> list[str]:
    lines = list(itertools.islice(filter(str.strip, iterate_lines(source, encoding)), count))
    if not lines:
        raise InputError(f"{source} has no sentences")
    return lines


def _made_up_sentences(translator: Translator, language: str | None, count: int) -> list[str]:
    """Returns sentences in the language if we have its phrases, and else random tokens."""
    if language in samples.PHRASES:
        return samples.everyday_sentences(language, count)
    typer.echo("Timing random tokens; pass -i FILE for figures that hold for your text.", err=True)
    assert translator.model.source_tokenizer
    return samples.random_sentences(translator.model.source_tokenizer, count)


def _print_table(rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    header, *body = rows
    table = Table(
        header[0],
        *(Column(name, justify="right") for name in header[1:]),
        box=None,
        padding=(0, 0, 0, 2),
        pad_edge=False,
    )
    for row in body:
        table.add_row(*row)
    Console(width=80, markup=False).print(table)
