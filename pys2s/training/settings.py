"""The settings of a training run, and the callbacks that report its progress."""

import os
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypedDict

from pys2s.arguments import File, Settings, check_fields, check_ranges, fields_from, option
from pys2s.devices.hardware import MAX_THREADS
from pys2s.errors import InputError
from pys2s.model.config import Score
from pys2s.model.presets import Preset
from pys2s.model.pretrained import is_transformers_folder

_RANGES: dict[str, tuple[float, float]] = {
    "vocab_size": (5, 1_000_000),
    "embedding_size": (1, 8192),
    "hidden_size": (1, 8192),
    "layers": (1, 16),
    "max_length": (1, 4096),
    "epochs": (1, 1_000_000),
    "max_minutes": (0.01, 1_000_000),
    "patience": (0, 1000),
    "batch_tokens": (1, 1_000_000),
    "learning_rate": (1e-8, 1),
    "weight_decay": (0, 1),
    "dropout": (0, 0.9),
    "label_smoothing": (0, 0.9),
    "copy_rate": (0, 1),
    "lowercase_rate": (0, 1),
    "unpunctuated_rate": (0, 1),
    "ctc_weight": (0, 1),
    "threads": (1, MAX_THREADS),
    "seed": (0, 2**32),
}


# An initial model fixes these.
_ARCHITECTURE = {
    "embedding_size",
    "hidden_size",
    "layers",
    "score",
    "reverse_source",
    "ctc_weight",
    "preset",
    "tokenizer",
    "vocab_size",
    "vocabulary_from",
    "network",
    "image_size",
    "grid",
}


class Observer(NamedTuple):
    """Callbacks for a run's messages and progress."""

    say: Callable[[str], None] = lambda line: print(line, file=sys.stderr, flush=True)
    # Called with the fraction of the run that is done, and a short status.
    update: Callable[[float, str], None] = lambda share, words: None


class CommonKeywords(TypedDict, total=False):
    """The settings that every training task has."""

    embedding_size: Annotated[int, option(256, "Width of the embeddings.")]
    hidden_size: Annotated[int, option(256, "Width of the recurrent states.")]
    initial_model: Annotated[
        File | None, option(None, "A model to fine-tune, in place of a new one.", flag=Path | None)
    ]
    epochs: Annotated[
        int | None, option(None, "Passes over the data; by default 10, or more for little data.")
    ]
    max_minutes: Annotated[float | None, option(None, "Time limit; the schedule is fitted to it.")]
    patience: Annotated[
        int, option(5, "Wind down after this many validations without a gain; 0 is never.")
    ]
    batch_tokens: Annotated[int, option(3000, "Target tokens in a batch, over all processes.")]
    learning_rate: Annotated[
        float | None, option(None, "Peak learning rate: 0.006, or 0.001 to fine-tune.")
    ]
    weight_decay: Annotated[float, option(0.1, "Decoupled weight decay.")]
    dropout: Annotated[
        float | None, option(None, "Dropout probability; by default, more for less data.")
    ]
    label_smoothing: Annotated[
        float, option(0.1, "The share of each target that is spread over all tokens.")
    ]
    precision: Annotated[
        Literal["mixed", "float32"],
        option("mixed", "Mixed is int16 products on x86, and bfloat16 on CUDA."),
    ]
    device: Annotated[Literal["cpu", "cuda"], option("cpu", "Where to train.")]
    threads: Annotated[int | None, option(None, "CPU threads; by default, all that are available.")]
    seed: Annotated[int, option(1, "Seed of all random choices.")]
    encoding: Annotated[str, option("utf-8", "The encoding of the text files.")]
    resume: Annotated[bool, option(False, "Go on with an unfinished run for this output.")]


class TrainingKeywords(CommonKeywords, total=False):
    """The settings for training on text."""

    preset: Annotated[Literal[Preset, "statistical"], option("conditional", "The architecture.")]
    score: Annotated[Score | None, option(None, "The attention score, in place of the preset's.")]
    layers: Annotated[int | None, option(None, "Encoder layers, in place of the preset's.")]
    reverse_source: Annotated[
        bool | None, option(None, "Read the source backwards; by default, as the preset.")
    ]
    tokenizer: Annotated[
        Literal["sentencepiece", "whitespace", "characters"],
        option("sentencepiece", "How text is split."),
    ]
    vocab_size: Annotated[int, option(6000, "Most tokens in the joint vocabulary.")]
    vocabulary_from: Annotated[
        File | None,
        option(None, "A model to share tokens with, to decode together.", flag=Path | None),
    ]
    max_length: Annotated[int, option(250, "Pairs with more tokens on a side are left out.")]
    language: Annotated[
        str | None, option(None, "The source's language code, for splitting sentences.")
    ]
    copy_rate: Annotated[
        float,
        option(
            0.0,
            "How often a name or number on both sides is swapped for another, to teach copying.",
        ),
    ]
    lowercase_rate: Annotated[
        float,
        option(0.0, "How often a source is shown in lower case. Such a model also reads capitals."),
    ]
    unpunctuated_rate: Annotated[
        float, option(0.0, "How often a pair is shown without its final marks, such as full stops.")
    ]


class CaptionKeywords(CommonKeywords, total=False):
    """The settings for training on photos and captions."""

    network: Annotated[
        str, option("facebook/dinov2-small", "An image network of transformers, or its folder.")
    ]
    image_size: Annotated[int, option(224, "Pictures are scaled to this many pixels each way.")]
    grid: Annotated[
        int, option(5, "Attend over this many regions each way; 0 is one vector alone.")
    ]
    vocab_size: Annotated[int, option(3000, "Most tokens in the vocabulary.")]
    cache: Annotated[
        File | None,
        option(None, "Where features are kept; by default, ~/.cache/pys2s.", flag=Path | None),
    ]


class SpeechKeywords(CommonKeywords, total=False):
    """The settings for training on speech."""

    embedding_size: Annotated[int, option(128, "Width of the embeddings.")]
    hidden_size: Annotated[int, option(128, "Width of the recurrent states.")]
    batch_tokens: Annotated[int, option(800, "A batch's size, in steps of 80 ms.")]
    dropout: Annotated[float | None, option(0.2, "Dropout probability.")]
    layers: Annotated[int, option(3, "Encoder layers.")]
    ctc_weight: Annotated[
        float, option(0.7, "CTC's share of the loss: 1 is CTC alone, 0 attention alone.")
    ]
    tokenizer: Annotated[
        Literal["sentencepiece", "whitespace", "characters"] | None,
        option(None, "By default, words if there are at most --vocab-size, and else characters."),
    ]
    vocab_size: Annotated[int, option(500, "Most tokens in the vocabulary.")]


def _refuse_pretrained(setting: str, folder: Path) -> None:
    """Raises if a setting names a pretrained Transformer's folder, or what may be a Hub id."""
    may_be_hub_id = len(folder.parts) == 2 and not Path(folder.parts[0]).exists()
    if may_be_hub_id or is_transformers_folder(folder):
        raise InputError(
            f"{setting} must be the folder of a recurrent model, and {folder} is not: "
            "pys2s runs pretrained Transformers, but does not train them or share their tokens"
        )


@fields_from(CommonKeywords)
class CommonSettings(Settings):
    """Checked settings. Each task has its own kind, with a field for each of its keywords."""

    def __post_init__(self) -> None:
        for name in ("initial_model", "vocabulary_from", "cache"):
            if isinstance(value := getattr(self, name, None), str | os.PathLike):
                object.__setattr__(self, name, Path(value))
        check_fields(self, InputError)
        for name in ("initial_model", "vocabulary_from"):
            if folder := getattr(self, name, None):
                _refuse_pretrained(name, folder)
        check_ranges(self, {name: span for name, span in _RANGES.items() if hasattr(self, name)})
        if self.initial_model and (fixed := self.changed() & _ARCHITECTURE):
            raise InputError(f"{min(fixed)} cannot be set: it comes from the initial model")

    def changed(self) -> set[str]:
        """Returns the names of the settings that differ from their defaults."""
        return {each.name for each in fields(self) if getattr(self, each.name) != each.default}


@fields_from(TrainingKeywords)
class TrainingSettings(CommonSettings):
    pass


@fields_from(CaptionKeywords)
class CaptionSettings(CommonSettings):
    pass


@fields_from(SpeechKeywords)
class SpeechSettings(CommonSettings):
    pass
