"""A pretrained Transformer in memory: from a folder, or from a model that transformers loaded."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pys2s.errors import ModelError
from pys2s.model.storage import reading
from pys2s.pretrained.families import TransformerConfig, check_supported, read_config
from pys2s.pretrained.generation import GenerationConfig
from pys2s.pretrained.hub import find_cached_folder, read_json
from pys2s.pretrained.languages import Languages
from pys2s.pretrained.names import select_weights
from pys2s.pretrained.tensors import read_tensors
from pys2s.pretrained.tokenizers import load_tokenizers
from pys2s.text.tokenizer import Tokenizer


@dataclass(frozen=True, eq=False)
class PretrainedModel:
    """A Transformer's configs, weights and tokenizers. It does not need PyTorch.

    The weights have the names of `pretrained/names.py`.
    """

    config: TransformerConfig
    weights: dict[str, np.ndarray]
    generation: GenerationConfig
    # The generation configs for T5's tasks, by name, and the prefix of each.
    tasks: dict[str, tuple[str, GenerationConfig]]
    source_tokenizer: Tokenizer | None = None
    target_tokenizer: Tokenizer | None = None
    languages: Languages | None = None
    folder: Path | None = None
    # Marian never trains its padding's row, so that token is left out before the softmax.
    drops_padding: bool = False

    @property
    def eos_id(self) -> int:
        return self.generation.eos_ids[0]

    @property
    def source_pad_id(self) -> int | None:
        return self.config.pad_id

    @classmethod
    def load(cls, folder: Path) -> "PretrainedModel":
        """Reads a folder that transformers saved. The weights stay mapped from their files."""
        with reading(folder / "config.json") as path:
            document = read_json(path)
            check_supported(document)
        # Before there were generation configs, their settings were part of the model's.
        generation = document
        if (folder / "generation_config.json").is_file():
            with reading(folder / "generation_config.json") as path:
                generation = read_json(path)
        tensors = read_tensors(folder)
        with reading(folder, AttributeError):
            return cls.assemble(document, generation, tensors, folder)

    @classmethod
    def from_transformers(cls, module: Any) -> "PretrainedModel":
        """Copies a model that transformers has loaded, so that later changes do not reach us.

        Its tokenizer is read from the folder that it was loaded from. If there is none there
        that we can read, the model works on ids.
        """
        document = module.config.to_dict()
        check_supported(document | {"architectures": [type(module).__name__]})
        if problem := unsupported_change(module):
            raise ModelError(f"the model has {problem}, which the engine would not run")
        folder = find_cached_folder(
            module.name_or_path, getattr(module.config, "_commit_hash", None)
        )
        generation = (getattr(module, "generation_config", None) or module.config).to_dict()
        tensors = copy_tensors(module)
        try:
            return cls.assemble(document, generation, tensors, folder)
        except ModelError:
            # This raises again unless the fault was the tokenizer's.
            return replace(cls.assemble(document, generation, tensors, None), folder=folder)

    @classmethod
    def assemble(
        cls,
        document: dict[str, Any],
        generation: Mapping[str, Any],
        tensors: Mapping[str, np.ndarray],
        folder: Path | None,
    ) -> "PretrainedModel":
        """Makes a model from a config.json, a generation config, and the tokenizer in `folder`."""
        config = read_config(document)
        weights = select_weights(config, tensors)
        sizes = config.encoder.vocab_size, config.decoder.vocab_size
        settings = {name: document.get(name) for name in ("eos_token_id", "decoder_start_token_id")}
        settings |= {name: value for name, value in generation.items() if value is not None}
        tasks = {
            name: (str(task.get("prefix") or ""), GenerationConfig.read(settings | task, sizes[1]))
            for name, task in (document.get("task_specific_params") or {}).items()
        }
        tokenizers = load_tokenizers(folder, document, *sizes) if folder else None
        source, target, languages = tokenizers or (None, None, None)
        usual = GenerationConfig.read(settings, sizes[1])
        has_own_padding = config.pad_id not in (None, *usual.eos_ids)
        return cls(
            config,
            weights,
            usual,
            tasks,
            source,
            target,
            languages,
            folder,
            drops_padding=config.family == "marian" and has_own_padding,
        )


def is_transformers_folder(folder: str | os.PathLike[str]) -> bool:
    """Whether a folder has transformers' config.json, and not ours."""
    path = Path(folder, "config.json")
    if not path.is_file():
        return False
    with reading(path):
        return "model_type" in read_json(path)


def unsupported_change(module: Any) -> str | None:
    """Returns what makes a loaded model differ from its family's plain one, or None."""
    for name, part in module.named_modules():
        kind, where = type(part), name or "the model itself"
        hooks = (*part._forward_hooks.values(), *part._forward_pre_hooks.values())
        if not all(map(_only_records, hooks)) or "forward" in vars(part):
            return f"a hook on {where}"
        if not kind.__module__.startswith(_PLAIN_MODULES):
            return f"a {kind.__name__} as {where}"
    return None


def _only_records(hook: Any) -> bool:
    """Whether a hook is one that transformers leaves behind after a call with output_attentions."""
    return getattr(hook, "__module__", None) == "transformers.utils.output_capturing"


_PLAIN_MODULES = ("torch.nn.modules.", "transformers.models.", "transformers.activations")


def copy_tensors(module: Any) -> dict[str, np.ndarray]:
    """Returns a float32 copy of a module's tensors. Those that are tied stay one array."""
    copies: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}
    tensors = {}
    for name, tensor in module.state_dict().items():
        if tensor.is_meta:
            raise ModelError(f"the tensor {name} is not loaded")
        key = (tensor.data_ptr(), tuple(tensor.shape))
        if key not in copies:
            copies[key] = tensor.cpu().float().numpy().copy()
        tensors[name] = copies[key]
    return tensors
