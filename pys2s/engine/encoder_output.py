"""The output of a caller's own encoder, as numpy arrays or torch tensors."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pys2s.errors import InputError, SentenceError
from pys2s.model.config import STATES, ModelConfig


class EncoderOutput(NamedTuple):
    memory: Any  # [sentences, time, width], or None
    mask: np.ndarray  # [sentences, time], true where the memory is real
    state: Any  # [sentences, state_size], or None
    indices: list[int]  # which sentences of the arrays this request covers

    def select(self, indices: Sequence[int]) -> "EncoderOutput":
        return self._replace(indices=[self.indices[i] for i in indices])

    def rows(self, role: str) -> Any:
        """Returns each sentence's start `state`, or the `memory`'s unmasked positions in turn."""
        if role == "state":
            return self.state[self.indices]
        sentences, times = self.mask[self.indices].nonzero()
        return self.memory[np.array(self.indices, int)[sentences], times]


def check_encoder_output(config: ModelConfig, memory: Any, state: Any, mask: Any) -> EncoderOutput:
    """Checks the arguments of `Translator.decode` against the model."""
    if memory is None and (
        config.decoder.memory_size or (config.start == "mean" and state is None)
    ):
        raise InputError("this model needs a memory")
    if state is None and config.start == "last":
        raise InputError(
            "this model starts from its encoder's last state: pass the decoder's start state"
        )
    if state is not None:
        state = _flat_state(config, state)
    if memory is None:
        count = 1 if state is None else len(state)
        return EncoderOutput(None, np.ones((count, 1), bool), state, list(range(count)))

    memory = _floats(memory)
    if memory.ndim != 3 or memory.shape[-1] != config.memory_size:
        raise InputError(
            f"memory must be [batch, time, {config.memory_size}], not {list(memory.shape)}"
        )
    shape = tuple(memory.shape[:2])
    mask = (
        np.ones(shape)
        if mask is None
        else _floats(mask.float().cpu().numpy() if _is_tensor(mask) else mask)
    )
    if mask.shape != shape or not np.isin(mask, (0, 1)).all():
        raise InputError(f"mask must be {list(shape)}, and true or 1 where the memory is real")
    if state is not None and len(state) != len(memory):
        raise InputError(f"there are {len(memory)} memories, but {len(state)} states")
    if (empty := ~mask.any(1)).any():
        raise SentenceError(int(empty.argmax()), "has no unmasked memory")
    given = EncoderOutput(memory, mask.astype(bool), state, list(range(len(memory))))
    _require_finite(given.rows("memory"), "memory")
    return given


def _flat_state(config: ModelConfig, state: Any) -> Any:
    """Turns PyTorch's state into a row for each sentence: each layer's h, and then its c."""
    decoder = config.decoder
    parts = [_floats(part) for part in (state if isinstance(state, tuple) else (state,))]
    parts = [part[None] if part.ndim == 2 else part for part in parts]
    if len(set(map(_is_tensor, parts))) > 1:
        raise InputError("h and c must both be tensors, or both be arrays")
    shape = tuple(parts[0].shape) if parts else ()
    fits = len(shape) == 3 and shape[::2] == (decoder.layers, decoder.hidden_size)
    if not fits or len(parts) != STATES[decoder.cell] or tuple(parts[-1].shape) != shape:
        form = f"[{decoder.layers}, batch, {decoder.hidden_size}]"
        raise InputError(
            f"state must be {form if decoder.cell == 'gru' else f'(h, c), each {form}'}"
        )
    columns = [part[layer] for layer in range(decoder.layers) for part in parts]
    flat = sys.modules["torch"].hstack(columns) if _is_tensor(parts[0]) else np.hstack(columns)
    _require_finite(flat, "state")
    return flat


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def _floats(value: Any) -> Any:
    try:
        return value.detach() if _is_tensor(value) else np.asarray(value, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected an array of numbers: {error}") from error


def _require_finite(array: Any, name: str) -> None:
    # On a GPU this also waits for the caller's stream, before other threads read the tensor.
    if not (array.isfinite() if _is_tensor(array) else np.isfinite(array)).all():
        raise InputError(f"{name} holds NaN or infinite values")
