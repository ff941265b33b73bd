"""Knows which of the graph's columns each element of a traced tensor is.

Each storage that depends on the step's inputs has a shadow: an array of references with one for
each of its elements, or 0 where the element is constant. A view of a tensor is then the same view
of its shadow, so views, `.data` and writing in place all need no rules of their own.
"""

import numpy as np
import torch
from torch import Tensor

from pys2s.graph.weights import Weight
from pys2s.tracing.builder import GraphBuilder, References, weight_of, without_repeats
from pys2s.tracing.weights import StepWeights, storage_of, to_numpy


class Shadows:
    """The shadows of one trace."""

    def __init__(self, builder: GraphBuilder, weights: StepWeights) -> None:
        self._builder, self._weights = builder, weights
        self._shadows: dict[int, np.ndarray] = {}
        # The storages that were made during the trace. Each tensor keeps its number from reuse.
        self._made: dict[int, Tensor] = {}

    def note_made(self, tensor: Tensor) -> None:
        if tensor not in self._weights:
            self._made.setdefault(storage_of(tensor), tensor)

    def note_read(self, tensor: Tensor) -> None:
        """Takes a tensor for one of the model's, unless it was made during the trace."""
        if not self.was_made(tensor):
            self._weights.watch(tensor)

    def was_made(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._made

    def is_traced(self, tensor: object) -> bool:
        """Returns whether this is a tensor with an element that depends on the step's inputs."""
        return (
            isinstance(tensor, Tensor)
            and storage_of(tensor) in self._shadows
            and bool(self.of(tensor).any())
        )

    def of(self, tensor: Tensor) -> References:
        """Returns a view of the tensor's shadow."""
        shadow = self._shadows.get(storage_of(tensor))
        if shadow is None:
            return np.broadcast_to(np.int64(0), tensor.shape)
        strides = [stride * shadow.itemsize for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(
            shadow[tensor.storage_offset() :], tensor.shape, strides
        )

    def write(self, tensor: Tensor, references: References) -> None:
        self.note_made(tensor)
        if storage_of(tensor) not in self._shadows:
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            self._shadows[storage_of(tensor)] = np.zeros(size, np.int64)
        self.of(tensor)[...] = references

    def references(self, tensor: Tensor) -> References:
        """Returns a reference for every element. Constant ones become part of the graph."""
        if not self.is_traced(tensor):
            return np.broadcast_to(
                self._builder.constant(without_repeats(to_numpy(tensor))), tensor.shape
            )
        references = self.of(tensor).copy()
        if (is_constant := references == 0).any():
            references[is_constant] = self._builder.constant(to_numpy(tensor)[is_constant])
        return references

    def weight(self, matrix: Tensor) -> Weight:
        """Returns a matrix that does not depend on the step's inputs."""
        if matrix in self._weights and matrix.dtype == torch.float32:
            return self._weights.weight(matrix)
        return weight_of(to_numpy(matrix))
