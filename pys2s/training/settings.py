"""What a training run can be told."""

from dataclasses import dataclass
from typing import Literal

from pys2s.errors import InputError
from pys2s.model.config import Score
from pys2s.model.fields import check_fields
from pys2s.model.presets import Preset
from pys2s.options import option
from pys2s.text.tokenizer import TokenizerKind


@dataclass(frozen=True)
class TrainingSettings:
    preset: Preset = option("luong", "The architecture.")
    score: Score | None = option(None, "The attention score, in place of the preset's.")
    tokenizer: TokenizerKind = option("sentencepiece", "How text is split.")
    vocab_size: int = option(6000, "Most tokens in the joint vocabulary.")
    embedding_size: int = option(256, "Width of the embeddings.")
    hidden_size: int = option(256, "Width of the recurrent states.")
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
        for name in (
            "embedding_size",
            "hidden_size",
            "epochs",
            "max_minutes",
            "batch_tokens",
            "learning_rate",
            "threads",
        ):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise InputError(f"{name} must be above 0")
        if self.vocab_size < 5:
            raise InputError("vocab_size must be at least 5")
        if not (0 <= self.dropout < 1 and 0 <= self.copy_rate <= 1):
            raise InputError("dropout and copy_rate must be between 0 and 1")
