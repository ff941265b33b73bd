"""Reads modules, cells and arrays as plain float32 tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pys2s.errors import ModelError
from pys2s.model.config import GATES, Cell

CELL_TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor

    @property
    def inputs(self) -> int:
        return self.weight.size(1)


class Rnn(NamedTuple):
    """The weights of a stack of GRU or LSTM layers."""

    cell: Cell
    layers: list[list[list[Tensor]]]  # [layer][direction][CELL_TENSORS]

    @property
    def inputs(self) -> int:
        return self.layers[0][0][0].size(1)

    @property
    def size(self) -> int:
        return self.layers[0][0][1].size(1)

    @property
    def directions(self) -> int:
        return len(self.layers[0])


class Parts(NamedTuple):
    """The weights of a user's model, by role.

    `attention` is empty for a plain dot product, and None for no attention.
    """

    embedding: Tensor
    rnn: Rnn
    output: Linear
    readout: Linear | None
    attention: list[Linear] | None
    source_embedding: Tensor | None
    encoder: Rnn | None
    bridges: list[Linear]


def as_table(part: Any, role: str) -> Tensor:
    """Returns the matrix of an embedding module or array."""
    if getattr(part, "max_norm", None):
        raise ModelError(f"{role}: max_norm is not supported")
    return _tensor(getattr(part, "weight", part), role, 2)


def as_linear(part: Any, role: str) -> Linear:
    """Reads a linear layer from a module, a weight, or (weight, bias).

    A vector is a layer with one output.
    """
    if isinstance(part, nn.Module):
        part = (getattr(part, "weight", part), getattr(part, "bias", None))
    weight, bias = part if isinstance(part, tuple | list) and len(part) == 2 else (part, None)
    weight = _tensor(weight[None] if getattr(weight, "ndim", 2) == 1 else weight, role, 2)
    bias = weight.new_zeros(len(weight)) if bias is None else _tensor(bias, role, 1)
    if len(bias) != len(weight):
        raise ModelError(
            f"{role}: the weight must be [outputs, inputs], with a bias for each output"
        )
    return Linear(weight, bias)


def as_linears(parts: Any, role: str) -> list[Linear]:
    """Reads one linear layer or several, as a list."""
    several = isinstance(parts, list | nn.ModuleList) or (
        isinstance(parts, tuple) and any(isinstance(part, nn.Module | tuple) for part in parts)
    )
    return [as_linear(part, role) for part in (parts if several else [parts])]


def as_rnn(part: Any, role: str) -> Rnn:
    """Reads an RNN from a module, a cell, a tuple of CELL_TENSORS, or a list of such layers."""
    layers = [[_cell(each, role) for each in layer] for layer in _layers(part, role)]
    rows, size = layers[0][0][1].shape
    cell: Any = {gates * size: name for name, gates in GATES.items()}.get(rows)
    shapes = {(len(layer), *each[1].shape) for layer in layers for each in layer}
    stacked = all(each[0].size(1) == size * len(layer) for layer in layers[1:] for each in layer)
    if not cell or len(shapes) > 1 or not stacked:
        raise ModelError(
            f"{role} must be a stack of GRU or LSTM layers of one size, in PyTorch's layout"
        )
    return Rnn(cell, layers)


def _layers(part: Any, role: str) -> list[list[Sequence[Any]]]:
    """Returns an RNN's unchecked arrays, indexed by layer, then direction."""
    if isinstance(part, nn.RNNBase):
        if part.proj_size:
            raise ModelError(f"{role}: proj_size is not supported")
        count = 2 if part.bidirectional else 1
        return [
            list(part.all_weights[i : i + count]) for i in range(0, len(part.all_weights), count)
        ]
    if isinstance(part, nn.Module) and hasattr(part, "weight_ih"):
        return [[[getattr(part, name, None) for name in CELL_TENSORS]]]
    if not isinstance(part, tuple | list | nn.ModuleList) or not len(part):
        raise ModelError(
            f"{role} must be a GRU or LSTM, a cell, or arrays, not {type(part).__name__}"
        )
    if hasattr(part[0], "shape"):
        return [[list(part)]]
    return [layer for each in part for layer in _layers(each, role)]


def _cell(tensors: Sequence[Any], role: str) -> list[Tensor]:
    """Converts one cell's arrays to its four CELL_TENSORS. Missing biases become zeros."""
    if len(tensors) not in (2, 4):
        raise ModelError(f"{role}: a layer's arrays are {', '.join(CELL_TENSORS)}")
    bias_ih, bias_hh = tensors[2:] if len(tensors) == 4 else (None, None)
    inputs = as_linear((tensors[0], bias_ih), role)
    hidden = as_linear((tensors[1], bias_hh), role)
    return [inputs.weight, hidden.weight, inputs.bias, hidden.bias]


def _tensor(value: Any, role: str, dimensions: int) -> Tensor:
    """Copies a tensor or array to float32 on the CPU, after checking its number of dimensions."""
    if getattr(value, "ndim", None) != dimensions:
        found = list(value.shape) if hasattr(value, "shape") else type(value).__name__
        hint = ""
        if found == "Sequential":
            hint = "; pass its bare layer, and check finds the activation"
        raise ModelError(
            f"{role} needs a tensor or array of {dimensions} dimensions, not {found}{hint}"
        )
    tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value)
    return tensor.to("cpu", torch.float32, copy=True)
