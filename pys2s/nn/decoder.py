"""One step of the recurrent decoder."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from pys2s.model.config import STATES, DecoderConfig
from pys2s.nn.attention import Attention
from pys2s.nn.layers import PLAIN, Layers, Memory, State
from pys2s.nn.normalized import NormalizedCell, linear


class Decoder(nn.Module):
    """The target embedding, recurrent cells, attention, readout and output layer."""

    def __init__(self, config: DecoderConfig, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        hidden = config.hidden_size
        cell: Any = nn.GRUCell if config.cell == "gru" else nn.LSTMCell
        if config.layer_norm:
            cell = functools.partial(NormalizedCell, config.cell)
        widths = [sum(config.cell_inputs.values())] + [hidden] * (config.layers - 1)
        self.embedding = nn.Embedding(config.vocab_size, config.embedding_size)
        self.dropout = nn.Dropout(dropout)
        self.cells = nn.ModuleList(cell(width, hidden) for width in widths)
        if config.attend == "between":
            self.context_cell = cell(config.memory_size, hidden)
        self.attention = Attention(config)
        if config.readout != "none":
            parts = list(config.readout_inputs.values())
            self.readout = linear(parts, config.readout_units, config.layer_norm)
        self.output = nn.Linear(config.feature_size, config.vocab_size)

    def start(self, flat: Tensor) -> State:
        """Splits a flat start state [rows, state_size]; with input feeding, appends zeros."""
        state = [part.contiguous() for part in flat.split(self.config.hidden_size, 1)]
        if width := self.config.cell_inputs.get("fed"):
            state.append(flat.new_zeros(len(flat), width))
        return state

    def step(
        self, embedded: Tensor, state: State, memory: Memory | None, layers: Layers = PLAIN
    ) -> tuple[Tensor, State, Tensor | None]:
        """Returns the output layer's input, the next state, and the attention weights."""
        config = self.config
        per_layer = STATES[config.cell]
        stack = [state[i * per_layer : (i + 1) * per_layer] for i in range(config.layers)]
        parts = {"embedding": embedded, "fed": state[-1]}
        weights = None
        if config.attend == "before":
            parts["context"], weights = self.attention(stack[-1][0], memory, layers)
        stack[0] = layers.cell(self.cells[0], _concatenate(parts, config.cell_inputs), stack[0])
        if config.attend == "between":
            parts["context"], weights = self.attention(stack[0][0], memory, layers)
            stack[0] = layers.cell(self.context_cell, parts["context"], stack[0])
        for i in range(1, config.layers):
            below = layers.dropout(self.dropout, stack[i - 1][0])
            stack[i] = layers.cell(self.cells[i], below, stack[i])
        parts["state"] = stack[-1][0]
        if config.attend == "after" and config.memory_size:
            parts["context"], weights = self.attention(parts["state"], memory, layers)
        parts["readout"] = self._read_out(_concatenate(parts, config.readout_inputs), layers)
        fed = [] if config.feed == "none" else [parts[config.feed]]
        return parts["readout"], [part for layer in stack for part in layer] + fed, weights

    def _read_out(self, features: Tensor, layers: Layers) -> Tensor:
        """Applies the readout layer and its activation, if there is one."""
        if self.config.readout != "none":
            features = layers.linear(self.readout, features)
        if self.config.readout == "tanh":
            features = features.tanh()
        if self.config.readout == "maxout":
            features = features.unflatten(1, (-1, 2)).amax(2)
        return features


def _concatenate(parts: dict[str, Tensor], names: dict[str, int]) -> Tensor:
    """Concatenates the named parts, in the order of `names`."""
    chosen = [parts[name] for name in names]
    return torch.cat(chosen, 1) if len(chosen) > 1 else chosen[0]
