"""`pys2s caption` and `transcribe`, and the commands that train their models."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pys2s
from pys2s.arguments import without_none
from pys2s.cli.progress import hide_hub_progress
from pys2s.cli.runtime import NewModel, OutputFile, Runtime
from pys2s.cli.train import training_progress
from pys2s.errors import InputError
from pys2s.jobs.output import open_output
from pys2s.options import USUAL_BEAM_SIZE
from pys2s.training.settings import CaptionSettings, SpeechSettings

Model = Annotated[str, typer.Argument(help="A model folder.")]
Data = Annotated[Path, typer.Option(help="Lines of a file's name, a tab and its text.")]
ValidData = Annotated[
    Path | None, typer.Option(help="The same, to validate on; by default, some are held out.")
]
Folder = Annotated[
    Path | None, typer.Option(help="Where the files are; by default, with the list.")
]

_FILES_AT_A_TIME = 64


def caption(
    model: Model,
    photos: list[Path],
    *,
    output: OutputFile = None,
    draw: Annotated[
        Path | None, typer.Option(help="Draw where each word of one photo's caption looked.")
    ] = None,
    beam_size: int = USUAL_BEAM_SIZE,
    length_penalty: Annotated[float | None, typer.Option(help="0.4 by default.")] = None,
    runtime: Runtime,
) -> None:
    """Write a caption for each photo. With several, its name and a tab come first."""
    options = without_none(beam_size=beam_size, length_penalty=length_penalty)
    if draw and len(photos) > 1:
        raise InputError("--draw takes one photo")
    hide_hub_progress()  # or loading the image network would draw a bar
    captioner = _open(pys2s.Captioner, model, runtime)
    if draw:
        from pys2s.evaluation.plots import image_format

        kind = image_format(draw)
        result = captioner.caption(photos[0], return_attention=True, **options)
        with open_output(draw, photos) as image:
            image.write(captioner.draw(photos[0], result.hypotheses[0], kind))
    _write_results(
        photos, output, lambda batch: [result] if draw else captioner.caption(batch, **options)
    )


def transcribe(
    model: Model,
    clips: list[Path],
    *,
    output: OutputFile = None,
    head: Annotated[
        Literal["ctc", "attention", "both"] | None,
        typer.Option(help="By default, all that the model has."),
    ] = None,
    beam_size: int = 8,
    arpa: Annotated[Path | None, typer.Option(help="An n-gram language model, for CTC.")] = None,
    hot_word: Annotated[
        list[str] | None, typer.Option(help="A word for CTC to favour; may be repeated.")
    ] = None,
    runtime: Runtime,
) -> None:
    """Write the words of each clip. With several, its name and a tab come first."""
    options = without_none(beam_size=beam_size, lm=arpa, hot_words=hot_word)
    transcriber = _open(pys2s.Transcriber, model, runtime)
    _write_results(clips, output, lambda batch: transcriber.transcribe(batch, head, **options))


def train_captions(
    *,
    data: Data,
    valid_data: ValidData = None,
    folder: Folder = None,
    output: NewModel,
    settings: CaptionSettings,
) -> None:
    """Train a model on photos and their captions."""
    hide_hub_progress()  # or loading the image network would draw a bar under ours
    _train(
        pys2s.train_captions,
        settings,
        data=data,
        valid_data=valid_data,
        folder=folder,
        output=output,
    )


def train_speech(
    *,
    data: Data,
    valid_data: ValidData = None,
    folder: Folder = None,
    output: NewModel,
    settings: SpeechSettings,
) -> None:
    """Train a model on clips and their words."""
    _train(
        pys2s.train_speech, settings, data=data, valid_data=valid_data, folder=folder, output=output
    )


def _train(train: Callable[..., None], settings: object, **files: Path | None) -> None:
    with training_progress() as observer:
        train(observer=observer, **files, **vars(settings))


def _open(task_class: Any, model: str, runtime: Runtime) -> Any:
    """Opens a `Captioner` or a `Transcriber`, and gives torch the same number of threads."""
    import torch

    models = runtime.models(model)
    opened = task_class(
        models.members, runtime.device, runtime.compute_type, runtime.threads, models.lm
    )
    torch.set_num_threads(opened.translator.threads)
    return opened


def _write_results(
    files: list[Path], output: Path | None, run: Callable[[list[Path]], Any]
) -> None:
    """Runs the model on the files in batches, and writes a line of text for each."""
    for file in files:
        file.stat()  # A missing file should fail before any work is done.
    with open_output(output, files) as stream:
        for first in range(0, len(files), _FILES_AT_A_TIME):
            batch = files[first : first + _FILES_AT_A_TIME]
            for file, result in zip(batch, run(batch), strict=True):
                cells = [result.text] if len(files) == 1 else [str(file), result.text]
                line = "\t".join(cell.translate(str.maketrans("\t\r\n", "   ")) for cell in cells)
                stream.write(f"{line}\n".encode(errors="surrogateescape"))
            stream.flush()
