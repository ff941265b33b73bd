"""What a device provides to the code that lists a model's ops."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from pys2s import _native
from pys2s.decoding.search_input import BatchShape

# A numpy array on the CPU, a torch tensor on CUDA. Both are sliced the same way.
Buffer = Any
# An op, a packed weight matrix: each in the form that its back end chose.
Op = Any
Weights = Any


class Count(NamedTuple):
    """How many rows an op covers: `value` holds the number, and `kind` says what bounds it."""

    kind: Literal["rows", "sentences", "tokens"]
    value: Buffer
    selection: Buffer | None = None  # the rows meant, if they are not the first ones


class Head(NamedTuple):
    """A model's output layer; `kind` and `weight` blend it with the heads before it."""

    features: Buffer
    weights: Weights
    kind: str = "first"
    weight: float = 0.0


# Runs the loaded batch to its end, pausing now and then. The first flag says that nothing else is
# running. With the second it pauses as often as it can, and yields the steps taken since.
Program = Callable[[BatchShape, bool, bool], Iterator[int]]


class Backend(Protocol):
    description: str
    workers: int
    # Whether a job of one batch is better cut up, so that every worker has a part.
    splits_small_requests: bool
    # Whether a product can take any rows: those that have children, or a table's by their ids.
    selects_rows: bool
    # The most elements in a table of embeddings times weights.
    largest_table: int
    out_of_memory: tuple[type[Exception], ...]

    def batch_size(self, vocabulary: int, beam_size: int) -> int:
        """The number of sentences at which decoding is fastest."""

    def window(self, batch_size: int) -> int:
        """How many streamed lines are sorted by length together."""

    def zeros(self, shape: tuple[int, ...], float32: bool = False) -> Buffer: ...

    def int_buffer(self, count: int, shared: bool) -> Buffer: ...

    def constant(self, array: np.ndarray, float32: bool = False) -> Buffer: ...

    def table(self, embedding: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Buffer: ...

    def pack(self, *parts: np.ndarray) -> Weights:
        """One matrix, whose rows are those of the parts."""

    def pack_recurrent(self, directions: list[np.ndarray]) -> Weights: ...

    def pack_output(self, weight: Buffer, bias: np.ndarray, exact: bool = False) -> Weights: ...

    def kernel(self, count: Count, op: _native.Op) -> Op: ...

    def linear(self, count: Count, out: Buffer, x: Buffer, weights: Weights) -> Op: ...

    def encoder_layer(
        self,
        count: Count,
        op: _native.Op,
        h: Buffer,
        hidden: Buffer,
        weights: Weights,
        gain: Buffer = None,
    ) -> Op: ...

    def output(
        self, batch: _native.Batch, counts: list[Count], heads: list[Head]
    ) -> list[list[Op]]:
        """The output stage of the even step and of the odd one."""

    def program(
        self, batch: _native.Batch, prologue: list[Op], steps: list[list[Op]]
    ) -> Program: ...

    def write(self, buffer: Buffer, rows: Any) -> None:
        """Copies a caller's array or tensor to the start of a buffer."""

    def read(self, buffer: Buffer) -> np.ndarray: ...
