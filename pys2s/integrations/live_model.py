"""Keeps a native engine in step with a model of transformers, which may change between calls.

On the CPU, the engine reads the model's own tensors instead of a copy. That is safe because each
call first checks that they still lie where they did, and hold the same bytes.
"""

import copy
import dataclasses
import functools
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pys2s.devices.backend import Backend
from pys2s.engine.checksums import checksum, device_checksum
from pys2s.engine.engine import ModelEngine
from pys2s.engine.workers import Workers
from pys2s.errors import ModelError
from pys2s.model.ensemble import Ensemble
from pys2s.model.pretrained import PretrainedModel, unsupported_change
from pys2s.pretrained.families import TransformerConfig, check_supported, read_config
from pys2s.pretrained.generation import GenerationConfig
from pys2s.pretrained.names import select_weights

_TYPES = {"cpu": (torch.float32,), "cuda": (torch.float32, torch.float16, torch.bfloat16)}
# Attributes of a module that may differ from a new one's without changing what it computes.
_HARMLESS = ("training", "name_or_path", "gradient_checkpointing")


@dataclasses.dataclass
class LiveModel:
    """What is kept for one model. It must not refer to the model, or that would never be freed."""

    document: dict[str, Any]  # the model's config
    config: TransformerConfig
    plain: nn.Module  # the modules that transformers builds from the config, without weights
    # The last call's engine, after all that it was made from.
    _kept: tuple[Any, ModelEngine] | None = None

    def engine(
        self, model: nn.Module, backend: Backend, generation: GenerationConfig, drops_padding: bool
    ) -> ModelEngine:
        """Returns an engine with the model's present weights. It is new only if it has to be."""
        tensors = _tensors(model)
        places = {name: (x.data_ptr(), x.shape, x.stride(), x.dtype) for name, x in tensors.items()}
        distinct = {places[name]: tensor for name, tensor in tensors.items()}
        key = (
            (backend.description, backend.workers, drops_padding),
            list(places.values()),
            device_checksum(list(distinct.values()))
            if backend.is_gpu
            else _checksums(list(map(_array, distinct.values())), backend.workers),
        )
        kept = self._kept
        if kept is None or kept[0] != key:
            self._kept = None
            if self.config.positions == "fairseq sinusoids":
                _check_sinusoids(model)
            # Tensors that are tied become one array.
            arrays = {place: _array(tensor) for place, tensor in distinct.items()}
            weights = select_weights(
                self.config, {name: arrays[place] for name, place in places.items()}
            )
            ours = PretrainedModel(
                self.config, weights, generation, {}, drops_padding=drops_padding
            )
            kept = self._kept = key, ModelEngine(Ensemble((ours,)), [backend])
        return kept[1]


_LIVE_MODELS: weakref.WeakKeyDictionary[nn.Module, LiveModel] = weakref.WeakKeyDictionary()


def live_model(model: Any) -> LiveModel | None:
    """Returns what is kept for a model, or None if the engine would not compute what it does."""
    if not _has_plain_tensors(model):
        # The model may have moved, and the engine would keep its old tensors alive.
        _LIVE_MODELS.pop(model, None)
        return None
    if _runs_differently(model):
        return None
    live, document = _LIVE_MODELS.get(model), model.config.to_dict()
    if live is None or live.document != document:
        try:
            check_supported(document | {"architectures": [type(model).__name__]})
            config = read_config(document)
            with torch.device("meta"):
                plain = type(model)(copy.deepcopy(model.config))
        except (ModelError, ValueError):  # transformers too may refuse a config that was edited
            return None
        live = _LIVE_MODELS[model] = LiveModel(document, config, plain)
    return live if _is_built_like(model, live.plain) else None


def _has_plain_tensors(model: Any) -> bool:
    """Returns whether a model's tensors are ordinary ones on one device, in types that it has."""
    device, types = model.device, _TYPES.get(model.device.type, ())
    return all(
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.device == device
        and tensor.dtype in types
        and tensor.layout == torch.strided
        for tensor in _tensors(model).values()
    )


def _runs_differently(model: Any) -> bool:
    """Returns whether dropout, autocast, hooks or foreign code would take part in a call."""
    return bool(
        torch.is_autocast_enabled(model.device.type)
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
        or model.config._attn_implementation not in ("eager", "sdpa")
        or any(module.training or _has_foreign_forward(module) for module in model.modules())
        or unsupported_change(model)
    )


def _has_foreign_forward(module: nn.Module) -> bool:
    """Returns whether another library has replaced `forward` in the module's class."""
    origin = getattr(type(module).forward, "__module__", None) or ""
    return not origin.startswith(("torch.", "transformers."))


def _is_built_like(module: Any, plain: Any) -> bool:
    """Returns whether two modules have the same types, settings and parts, at every depth."""
    if type(module) is not type(plain):
        return False
    attributes, expected = vars(module), vars(plain)
    # An attribute that only this module has may replace one of its methods.
    if any(callable(attributes[name]) for name in attributes.keys() - expected.keys()):
        return False
    for name, value in expected.items():
        if name.startswith("_") or name in _HARMLESS:
            continue
        if isinstance(value, int | float | str | None) and attributes.get(name) != value:
            return False
    return (
        _own_tensors(module).keys() == _own_tensors(plain).keys()
        and module._modules.keys() == plain._modules.keys()
        and all(
            _is_built_like(module._modules[name], part) for name, part in plain._modules.items()
        )
    )


def _check_sinusoids(model: Any) -> None:
    """Raises if M2M100's tables of positions were edited, since the engine computes its own."""
    for stack in (model.get_encoder(), model.get_decoder()):
        positions = stack.embed_positions
        table = positions.get_embedding(*positions.weights.shape, positions.padding_idx)
        if not positions.weights.equal(table.to(positions.weights)):
            raise ModelError("the model's sinusoids have been changed")


def _checksums(arrays: list[np.ndarray], threads: int) -> list[int]:
    """Returns a checksum of each array's bytes. Threads help, as each waits for memory."""
    workers = Workers(threads)
    if threads == 1 or not workers.start():
        return list(map(checksum, arrays))
    futures = [workers.submit(functools.partial(checksum, array)) for array in arrays]
    return [future.result() for future in futures]


def _own_tensors(module: nn.Module) -> dict[str, Tensor]:
    tensors = module._parameters | module._buffers
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    """Returns a model's parameters and buffers. One that is tied has all its names."""
    return {
        f"{prefix}.{name}" if prefix else name: tensor
        for prefix, module in model.named_modules(remove_duplicate=False)
        for name, tensor in _own_tensors(module).items()
    }


def _array(tensor: Tensor) -> np.ndarray:
    """Returns a tensor in float32 on the CPU. If it is that already, this is a view."""
    # Unlike `numpy()`, DLPack does not forbid the tensor to be resized afterwards.
    return np.from_dlpack(tensor.detach().to("cpu", torch.float32))
