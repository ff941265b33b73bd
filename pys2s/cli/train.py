"""`pys2s train`."""

from pathlib import Path
from typing import Annotated

import typer

from pys2s.cli.progress import training_progress
from pys2s.cli.runtime import NewModel
from pys2s.training.settings import TrainingSettings


def train(
    *,
    source: Annotated[Path | None, typer.Option(help="Source sentences, one a line.")] = None,
    target: Annotated[Path, typer.Option(help="Their translations.")],
    valid_source: Annotated[
        Path | None, typer.Option(help="Sources to validate on; by default, some are held out.")
    ] = None,
    valid_target: Annotated[Path | None, typer.Option(help="Their translations.")] = None,
    output: NewModel,
    settings: TrainingSettings,
) -> None:
    """Train a model on aligned text files."""
    from pys2s.tasks import training

    with training_progress() as observer:
        training.train(
            source=source,
            target=target,
            valid_source=valid_source,
            valid_target=valid_target,
            output=output,
            observer=observer,
            **vars(settings),
        )
