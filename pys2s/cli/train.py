"""`pys2s train`."""

from pathlib import Path
from typing import Annotated

import typer

from pys2s.training.settings import TrainingSettings


def train(
    *,
    source: Annotated[Path | None, typer.Option(help="Source sentences, one a line.")] = None,
    target: Annotated[Path, typer.Option(help="Their translations.")],
    valid_source: Annotated[Path | None, typer.Option(help="Held-out source sentences.")] = None,
    valid_target: Annotated[Path, typer.Option(help="Their translations.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new model folder.")],
    settings: TrainingSettings,
) -> None:
    """Train a model on aligned text files."""
    from pys2s.training import trainer

    trainer.train(
        (source, target),
        (valid_source, valid_target),
        output,
        settings,
        lambda line: typer.echo(line, err=True),
    )
