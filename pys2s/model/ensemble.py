"""Models that decode together."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pys2s.errors import InputError, ModelError
from pys2s.model.folder import BUNDLED_MODEL, Model, resolve_bundled
from pys2s.model.pretrained import PretrainedModel, is_transformers_folder
from pys2s.pretrained.families import check_supported
from pys2s.pretrained.hub import find_folder
from pys2s.pretrained.tensors import release_pages

AnyModel = Model | PretrainedModel


@dataclass(frozen=True)
class Ensemble:
    """Models whose probabilities are averaged, and optionally fused with a language model's."""

    members: tuple[AnyModel, ...]
    lm: AnyModel | None = None

    def __post_init__(self) -> None:
        if not self.members:
            raise ModelError("an ensemble needs at least one model")
        if self.lm and not _is_language_model(self.lm):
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
    def open(cls, model: Any, lm: Any = None, revision: str | None = None) -> "Ensemble":
        """Loads an ensemble from what `open_model` takes, or from a list of those."""
        given = model if isinstance(model, list | tuple) else [model]
        if revision and len(given) > 1:
            raise InputError("a revision pins one model, not several")
        members = tuple(open_model(each, revision) for each in given)
        return cls(members, None if lm is None else open_model(lm))

    @property
    def first(self) -> AnyModel:
        return self.members[0]

    @cached_property
    def parameters(self) -> int:
        """The first model's number of parameters."""
        return count_parameters(self.first)

    def digest(self) -> str:
        """Returns a hash of the models' configs, weights and tokenizers."""
        digest = hashlib.sha256()
        for model in filter(None, (*self.members, self.lm)):
            digest.update(repr(model.config).encode())
            if isinstance(model, PretrainedModel):
                digest.update(repr((model.generation, model.tasks)).encode())
            for name in sorted(model.weights):
                digest.update(np.ascontiguousarray(model.weights[name]).view(np.uint8).data)
                release_pages(model.weights[name])
            for tokenizer in filter(None, (model.source_tokenizer, model.target_tokenizer)):
                digest.update(tokenizer.fingerprint())
        return digest.hexdigest()


def open_model(model: Any, revision: str | None = None) -> AnyModel:
    """Loads a folder, a Hub id, a `Seq2Seq` or a model of transformers. None is the bundled one."""
    if model is None or isinstance(model, str | os.PathLike):
        name = BUNDLED_MODEL if model is None else resolve_bundled(model)
        folder = find_folder(name, revision, check_supported)
        return (
            PretrainedModel.load(folder) if is_transformers_folder(folder) else Model.load(folder)
        )
    if revision:
        raise InputError("a revision needs a Hub id as the model")
    if isinstance(model, AnyModel):
        return model
    if hasattr(model, "to_model"):
        return model.to_model()
    if hasattr(model, "save_pretrained") and hasattr(model, "state_dict"):
        return PretrainedModel.from_transformers(model)
    raise InputError(
        "model must be a folder, a Hub id, a pys2s.nn.Seq2Seq or a model of transformers, "
        f"not {type(model).__name__}"
    )


def _is_language_model(model: AnyModel) -> bool:
    return isinstance(model, Model) and not (
        model.config.encoder or model.config.decoder.memory_size
    )


def _source_side(model: AnyModel) -> Any:
    """Returns what must be equal for two models to read the same source ids."""
    tokens = model.source_tokenizer.tokens if model.source_tokenizer else None
    if isinstance(model, PretrainedModel):
        config = model.config
        return config.encoder.vocab_size, (config.family, config.max_positions), tokens
    if not (encoder := model.config.encoder):
        return None
    # Two dummy ids show the prefix, the suffix and the reading order.
    return encoder.vocab_size, encoder.prepare((-1, -2)), tokens


def _target_side(model: AnyModel) -> Any:
    """Returns what must be equal for two models to share their target ids."""
    tokens = model.target_tokenizer.tokens if model.target_tokenizer else None
    start = model.config.bos_id if isinstance(model, Model) else model.generation.start_id
    return model.config.decoder.vocab_size, start, model.eos_id, tokens


def count_parameters(model: AnyModel) -> int:
    """Returns a model's number of parameters. Tied tables are one array, and count once."""
    return sum({id(array): array.size for array in model.weights.values()}.values())
