"""`pys2s train`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from pys2s.cli.progress import progress_bar
from pys2s.cli.runtime import NewModel
from pys2s.training.settings import Observer, TrainingSettings


@contextmanager
def training_progress() -> Iterator[Observer]:
    """Yields an observer that shows training's progress, in the process of rank 0 only."""
    with progress_bar(os.environ.get("RANK", "0") == "0") as update:
        yield Observer(
            update=lambda share, words: update(completed=share, total=1, description=words)
        )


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
