"""`pys2s translate` and `pys2s score`."""

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from pys2s.cli.progress import JobProgress, progress_bar, say
from pys2s.cli.runtime import Encoding, ModelName, OutputFile, Runtime, TaskOptions
from pys2s.errors import InputError
from pys2s.formats.choice import Format
from pys2s.jobs.folders import plan_files, translate_files
from pys2s.jobs.output import is_stream
from pys2s.jobs.scoring import score_files
from pys2s.jobs.translation import JobOptions, Worker, translate_file
from pys2s.jobs.windows import render_windows
from pys2s.model.pretrained import PretrainedModel
from pys2s.options import DecodingOptions


def translate(
    model: ModelName = None,
    *,
    sources: Annotated[
        list[Path] | None,
        typer.Option(
            "--input", "-i", help="A file or a folder; may be repeated. By default, standard input."
        ),
    ] = None,
    # A string, since a Path would drop the slash that says that it is a new folder.
    destination: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help="A file, or a folder for several. By default, standard output."
        ),
    ] = None,
    handling: JobOptions,
    form: Format,
    options: DecodingOptions,
    runtime: Runtime,
    ray: Annotated[
        str | None, typer.Option(help="Translate on the Ray cluster at this address.")
    ] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="No progress bar or summary.")
    ] = False,
) -> None:
    """Translate text, JSON, CSV, TSV, Parquet or subtitles.

    With several hypotheses, each is written as its line number, score and text, between tabs.
    """
    if model and Path(model).is_file():
        raise InputError(f"{model} is not a model folder: to translate a file, pass -i {model}")
    output = None if destination is None else Path(destination)
    is_folder = bool(destination and (destination.endswith("/") or Path(destination).is_dir()))
    plan, source = None, sources[0] if sources else None
    if sources and (len(sources) > 1 or sources[0].is_dir() or is_folder):
        plan = plan_files(sources, output, form)
    else:
        form.for_files(source, output)  # A format is refused before a model is loaded.
    # A bar would be drawn over lines that are typed or shown on the same terminal.
    shares_terminal = (not output and sys.stdout.isatty()) or (not source and sys.stdin.isatty())
    skipped = 0
    with (
        _saying_how_to_resume(output),
        _worker(model, runtime, ray, options) as worker,
        progress_bar(not quiet and not shares_terminal) as update,
    ):
        job = (options, form, handling, JobProgress(update))
        if plan and output:
            for path, summary in translate_files(worker, plan, output, *job):
                skipped += summary.skipped
                if not quiet:
                    say(f"{path}: {summary}")
        else:
            summary = translate_file(worker, source, output, *job)
            skipped = summary.skipped
    if not quiet and not plan:
        say(summary)
    if skipped:
        raise typer.Exit(1)


@contextmanager
def _saying_how_to_resume(output: Path | None) -> Iterator[None]:
    """Tells the user about --resume if a job that writes a file is interrupted."""
    try:
        yield
    except KeyboardInterrupt:
        if not is_stream(output) or (output and output.is_dir()):
            say(f"interrupted: to finish {output}, run the same command with --resume")
        raise


def _worker(
    model: str | None, runtime: Runtime, ray: str | None, options: DecodingOptions
) -> AbstractContextManager[Worker]:
    """Returns a context that gives the job's worker: a Ray cluster, or a local translator."""
    if ray:
        from pys2s.integrations.ray import cluster_worker

        return cluster_worker(
            ray, runtime.models(model), runtime.device, runtime.compute_type, runtime.threads or 1
        )
    translator = runtime.open_any(model)
    opened = getattr(translator, "model", None)
    names_a_task = options.target_language or options.source_prefix is not None
    if isinstance(opened, PretrainedModel) and opened.tasks and not names_a_task:
        say(
            "without --target-language or --source-prefix, this model expects each line to begin "
            "with its own instruction"
        )
    windows = functools.partial(render_windows, translator.open_text)
    return nullcontext(Worker(windows, translator.models.digest, runtime.compute_type))


def score(
    model: ModelName = None,
    *,
    source: Annotated[
        Path | None, typer.Option(help="Sources; a language model takes none.")
    ] = None,
    target: Annotated[Path, typer.Option(help="The translations to score.")],
    output: OutputFile = None,
    encoding: Encoding = "utf-8",
    task: TaskOptions,
    runtime: Runtime,
) -> None:
    """Write each target's log-probability and its number of tokens."""
    score_files(runtime.open(model), source, target, output, encoding, **task.keywords)
