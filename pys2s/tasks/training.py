"""`pys2s.train`: trains a neural or a statistical model on text files."""

from pathlib import Path
from typing import Any, Unpack

from pys2s.arguments import File, from_keywords
from pys2s.extras import require_torch
from pys2s.tasks.statistical.training import train_phrases
from pys2s.training.corpus import CorpusFiles
from pys2s.training.settings import Observer, TrainingKeywords, TrainingSettings


def train(
    *,
    source: File | None = None,
    target: File,
    valid_source: File | None = None,
    valid_target: File | None = None,
    output: File,
    observer: Observer | None = None,
    **settings: Unpack[TrainingKeywords],
) -> None:
    """Trains on aligned files, and saves the best model. See docs/training.md."""
    chosen = from_keywords(TrainingSettings, settings)
    paths: Any = (
        Path(each) if each else None for each in (source, target, valid_source, valid_target)
    )
    files = CorpusFiles(*paths)
    if chosen.preset == "statistical":
        train_phrases(files, Path(output), chosen, (observer or Observer()).say)
        return
    # Only a neural model needs torch.
    require_torch()
    from pys2s.tasks.text_training import train_network

    train_network(files, Path(output), chosen, observer or Observer())
