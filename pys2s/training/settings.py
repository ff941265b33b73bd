"""What a training run can be told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pys2s.errors import InputError
from pys2s.model.config import Score
from pys2s.model.fields import check_fields
from pys2s.model.presets import Preset
from pys2s.options import check_ranges, option

_RANGES: dict[str, tuple[float, float]] = {
    "vocab_size": (5, 1_000_000),
    "embedding_size": (1, 8192),
    "hidden_size": (1, 8192),
    "epochs": (1, 1_000_000),
    "max_minutes": (0.01, 1_000_000),
    "batch_tokens": (1, 1_000_000),
    "learning_rate": (1e-8, 1),
    "dropout": (0, 0.9),
    "copy_rate": (0, 1),
    "threads": (1, 1024),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class TrainingSettings:
    preset: Preset = option("luong", "The architecture.")
    score: Score | None = option(None, "The attention score, in place of the preset's.")
    tokenizer: Literal["sentencepiece", "whitespace", "characters"] = option(
        "sentencepiece", "How text is split."
    )
    vocab_size: int = option(6000, "Most tokens in the joint vocabulary.")
    embedding_size: int = option(256, "Width of the embeddings.")
    hidden_size: int = option(256, "Width of the recurrent states.")
    initial_model: Path | None = option(
        None, "A model to go on training, in place of all the above."
    )
    epochs: int | None = option(None, "Passes over the data; 10 if no limit is given.")
    max_minutes: float | None = option(None, "Time limit; the schedule is fitted to it.")
    batch_tokens: int = option(1500, "Tokens in a batch.")
    learning_rate: float = option(3e-3, "Peak learning rate.")
    dropout: float = option(0.2, "Dropout probability.")
    copy_rate: float = option(
        0.0,
        "How often a name or number on both sides is replaced by a random one, to teach copying.",
    )
    device: Literal["cpu", "cuda"] = option("cpu", "Where to train.")
    threads: int | None = option(None, "CPU threads; by default, all that are available.")
    seed: int = option(1, "Seed of all random choices.")

    def __post_init__(self) -> None:
        check_fields(self, InputError)
        check_ranges(self, _RANGES)
