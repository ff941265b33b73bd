"""Models that decode together."""

import hashlib
import os
from dataclasses import dataclass
from typing import Any

from pys2s.errors import InputError, ModelError
from pys2s.model.folder import BUNDLED_MODEL, Model


@dataclass(frozen=True)
class Ensemble:
    """Models whose probabilities are averaged, and optionally fused with a language model's."""

    members: tuple[Model, ...]
    lm: Model | None = None

    def __post_init__(self) -> None:
        if not self.members:
            raise ModelError("an ensemble needs at least one model")
        if self.lm and (self.lm.config.encoder or self.lm.config.decoder.memory_size):
            raise ModelError("lm must be a language model, which reads no source")
        for model in self.members[1:]:
            if _source_side(model) != _source_side(self.first):
                raise ModelError(
                    "the models of an ensemble must read the same source ids in the same order"
                )
        for model in filter(None, (*self.members[1:], self.lm)):
            if _target_side(model) != _target_side(self.first):
                raise ModelError(
                    "models that decode together need the same target vocabulary, BOS and EOS: "
                    "train with --vocabulary-from"
                )

    @classmethod
    def open(cls, model: Any, lm: Any = None) -> "Ensemble":
        """Loads an ensemble from a folder, `Seq2Seq` or `Model`, or a list of them.

        A `model` of None is the bundled one.
        """
        members = model if isinstance(model, list | tuple) else [model]
        return cls(tuple(map(_open, members)), None if lm is None else _open(lm))

    @property
    def first(self) -> Model:
        return self.members[0]

    def digest(self) -> str:
        """Returns a hash of the models' configs, weights and tokenizers."""
        digest = hashlib.sha256()
        for model in filter(None, (*self.members, self.lm)):
            digest.update(repr(model.config).encode())
            for name in sorted(model.weights):
                digest.update(model.weights[name].tobytes())
            for tokenizer in filter(None, (model.source_tokenizer, model.target_tokenizer)):
                digest.update(tokenizer.fingerprint())
        return digest.hexdigest()


def _open(model: Any) -> Model:
    if model is None or isinstance(model, str | os.PathLike):
        return Model.load(BUNDLED_MODEL if model is None else model)
    if isinstance(model, Model):
        return model
    if not hasattr(model, "to_model"):
        raise InputError(
            f"model must be a folder or a pys2s.nn.Seq2Seq, not {type(model).__name__}"
        )
    return model.to_model()


def _source_side(model: Model) -> Any:
    """Returns what must be equal for two models to read the same source ids."""
    encoder, tokenizer = model.config.encoder, model.source_tokenizer
    if not encoder:
        return None
    tokens = tokenizer.tokens if tokenizer else None
    # Two dummy ids show the prefix, the suffix and the reading order.
    return encoder.vocab_size, encoder.prepare((-1, -2)), tokens


def _target_side(model: Model) -> Any:
    """Returns what must be equal for two models to share their target ids."""
    config, tokenizer = model.config, model.target_tokenizer
    tokens = tokenizer.tokens if tokenizer else None
    return config.decoder.vocab_size, config.bos_id, config.eos_id, tokens
