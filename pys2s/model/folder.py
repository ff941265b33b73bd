"""A model in memory, and the folder that stores it."""

import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pys2s.errors import ModelError
from pys2s.model.card import read_credit, write_credit
from pys2s.model.config import AudioConfig, DecoderConfig, EncoderConfig, ImageConfig, ModelConfig
from pys2s.model.shapes import stored_name, weight_shapes
from pys2s.model.storage import is_statistical, new_folder, read_document, reading, write_document
from pys2s.text.tokenizer import Tokenizer

BUNDLED_MODEL = Path(__file__).parent.parent / "bundled" / "fr-en"


def resolve_bundled(name: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Returns the bundled model's folder for the name `bundled`, unless a folder has that name."""
    return BUNDLED_MODEL if os.fspath(name) == "bundled" and not Path(name).is_dir() else name


@dataclass(frozen=True, eq=False)
class Model:
    """A model's config, NumPy weights and tokenizers. It does not need PyTorch."""

    config: ModelConfig
    weights: dict[str, np.ndarray]
    source_tokenizer: Tokenizer | None = None
    target_tokenizer: Tokenizer | None = None
    credit: str | None = None  # for the training data, from the model's card

    def __post_init__(self) -> None:
        _check_weights(self.config, self.weights)
        sides = (
            ("source", self.source_tokenizer, self.config.encoder),
            ("target", self.target_tokenizer, self.config.decoder),
        )
        for side, tokenizer, part in sides:
            if tokenizer and part and len(tokenizer.tokens) != part.vocab_size:
                raise ModelError(
                    f"the {side} tokenizer has {len(tokenizer.tokens)} tokens, "
                    f"but the model has {part.vocab_size}"
                )

    @cached_property
    def source_pad_id(self) -> int | None:
        """The id that pads a source, where the model shows it. `config.pad_id` is the target's."""
        pad, source, target = self.config.pad_id, self.source_tokenizer, self.target_tokenizer
        if not source:
            return pad if self.config.tied == "all" else None
        name = target.tokens[pad] if target and pad is not None else "<pad>"
        special = (id for id in source.special_ids if id < len(source.tokens))
        return next((id for id in special if source.tokens[id] == name), None)

    @property
    def eos_id(self) -> int:
        return self.config.eos_id

    def tensor(self, name: str) -> np.ndarray:
        """Returns a tensor by its PyTorch name, even if it is tied to another."""
        return self.weights[stored_name(self.config, name)]

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Model":
        """Reads and validates a model folder."""
        folder = Path(resolve_bundled(folder))
        if not (folder / "config.json").is_file():
            hint = "; another toolkit's model needs pys2s convert first" if folder.exists() else ""
            raise ModelError(f"{folder} is not a model folder: it has no config.json{hint}")
        if is_statistical(folder):
            raise ModelError(
                f"{folder} is a statistical model: only translate, evaluate and "
                "pys2s.PhraseTranslator take one"
            )
        with reading(folder / "config.json") as path:
            document = read_document(path)
            config = _parse_config(document)
            entries = [document["source_tokenizer"], document["target_tokenizer"]]
        with reading(folder / "model.safetensors") as path:
            weights = safetensors.numpy.load_file(path)
        with reading(folder):
            source = Tokenizer.load(folder, entries[0]) if entries[0] else None
            target = source
            if entries[1] != entries[0]:
                target = Tokenizer.load(folder, entries[1]) if entries[1] else None
            return cls(config, weights, source, target, read_credit(folder))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a new model folder, which appears only once it is complete."""
        with new_folder(folder) as draft:
            self._write(draft)

    def _write(self, folder: Path) -> None:
        source, target = self.source_tokenizer, self.target_tokenizer
        names = ("joint", "joint") if source is target else ("source", "target")
        write_document(
            folder,
            **asdict(self.config),
            source_tokenizer=source.save(folder, names[0]) if source else None,
            target_tokenizer=target.save(folder, names[1]) if target else None,
        )
        if self.credit:
            write_credit(folder, self.credit)
        weights = {name: np.ascontiguousarray(array) for name, array in self.weights.items()}
        (folder / "model.safetensors").write_bytes(safetensors.numpy.save(weights))


def _parse_config(document: dict[str, Any]) -> ModelConfig:
    others = ("format_version", "source_tokenizer", "target_tokenizer")
    fields = {name: value for name, value in document.items() if name not in others}
    fields["decoder"] = DecoderConfig(**fields["decoder"])
    if encoder := fields["encoder"]:
        ids = {name: tuple(encoder[name]) for name in ("prefix_ids", "suffix_ids")}
        fields["encoder"] = EncoderConfig(**encoder | ids)
    for name, kind in (("image", ImageConfig), ("audio", AudioConfig)):
        if fields.get(name):
            fields[name] = kind(**fields[name])
    return ModelConfig(**fields)


def _check_weights(config: ModelConfig, weights: dict[str, np.ndarray]) -> None:
    """Refuses weights that are missing, extra, not finite, or of the wrong shape or dtype."""
    shapes = weight_shapes(config)
    if mismatched := sorted(shapes.keys() ^ weights.keys()):
        problem = "is missing" if mismatched[0] in shapes else "is not part of this architecture"
        raise ModelError(f"tensor {mismatched[0]} {problem}")
    for name, array in weights.items():
        if array.shape != shapes[name]:
            raise ModelError(
                f"tensor {name} has shape {array.shape}, but the config calls for {shapes[name]}"
            )
        if array.dtype not in (np.float32, np.float16):
            raise ModelError(f"tensor {name} is {array.dtype}, not float32 or float16")
        if not np.isfinite(array).all():
            raise ModelError(f"tensor {name} holds NaN or infinite values")
