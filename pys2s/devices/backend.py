"""What a device provides to the engine: buffers, packed weights, kernels, and a loop over them."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from pys2s import _native
from pys2s.decoding.search_input import BatchShape

# A numpy array on the CPU, a torch tensor on CUDA. Both are sliced the same way.
Buffer = Any
# A kernel that is bound to its buffers, and a weight matrix that is laid out for the matmul. Each
# back end has its own form of them.
Op = Any
PackedWeights = Any
# What one attention layer keeps of its keys and values, also in each back end's own form.
Cache = Any


class Count(NamedTuple):
    """How many rows an op covers. The number changes as the search runs, so it is in a buffer."""

    kind: Literal["rows", "sentences", "tokens"]  # which size of the batch it cannot exceed
    value: Buffer
    selection: Buffer | None = None  # the rows meant, if they are not the first ones


class Head(NamedTuple):
    """A model's output layer. `kind` and `weight` blend it with the heads before it.

    Without `weights`, the features are the scores themselves, and get a log-softmax if `normalize`.
    Either all of a search's heads have weights, or none.
    """

    features: list[Buffer]  # at the even steps, and at the odd ones
    weights: PackedWeights
    kind: str = "first"
    weight: float = 0.0
    normalize: bool = True


class OpLists(NamedTuple):
    """A whole search. Each op comes after a label, which a profile gives its time under."""

    once_a_batch: list[tuple[object, Op]]
    even_step: list[tuple[object, Op]]
    odd_step: list[tuple[object, Op]]

    def unlabelled(self) -> list[list[Op]]:
        return [[op for _, op in labelled] for labelled in self]


# program(shape, alone, stepwise) runs the loaded batch to its end, and pauses now and then. `alone`
# says that no other batch is running. With `stepwise` it pauses as often as it can, and yields the
# number of steps since the last pause.
Program = Callable[[BatchShape, bool, bool], Iterator[int]]


class Backend(Protocol):
    description: str
    # How many batches run at a time.
    workers: int
    # Whether a request of one batch is better cut up, so that every worker has a part.
    splits_small_requests: bool
    # Whether a matmul can take any rows: those that were extended, or a table's by their ids.
    selects_rows: bool
    # Whether matmuls run in int16, with float32 for the rows that it would round too far.
    rounds: bool
    # Whether the graph gets the passes for the GPU's kernels.
    is_gpu: bool
    # The share of its length limit for which a hypothesis needs room in a cache.
    cached_share: float
    # The most elements in a table of embeddings times weights.
    largest_table: int
    # The bytes in one element of a buffer, and the budget for all the buffers of one batch.
    item_size: int
    batch_bytes: int
    # The bytes in one packed weight.
    weight_size: int
    out_of_memory: tuple[type[Exception], ...]

    def batch_size(self, vocabulary: int, parameters: int, beam_size: int) -> int:
        """Returns the number of sentences at which decoding is fastest."""

    def window(self, batch_size: int) -> int:
        """Returns how many streamed lines are sorted by length together."""

    def output_bytes(self, vocabulary: int) -> int:
        """Returns what `output` allocates for each hypothesis and head."""

    def cache_bytes(self, heads: int, head_size: int) -> int:
        """Returns what a cache takes for each token."""

    def cache(self, heads: int, head_size: int, tokens: int, paths: int) -> Cache:
        """Allocates a cache for the most `tokens` that a batch's hypotheses can have.

        `paths` is the most hypotheses times the longest limit. Both are 0 for a source's cache.
        """

    def zeros(self, shape: tuple[int, ...], float32: bool = False) -> Buffer:
        """Allocates a buffer of the compute type, or of float32."""

    def int_buffer(self, count: int, shared: bool) -> Buffer:
        """Allocates zeroed int32s. The host can read and write a `shared` buffer in place."""

    def constant(self, array: np.ndarray, float32: bool = False) -> Buffer:
        """Copies an array to a new buffer."""

    def embedding(self, array: np.ndarray) -> Buffer:
        """Returns a matrix with a row for each token, which `pack_output` can use with no copy."""

    def table(self, embedding: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> Buffer:
        """Computes embedding @ weight.T + bias, in float32 arithmetic."""

    def pack(
        self, *parts: np.ndarray, normalized: bool = False, of_transformer: bool = False
    ) -> PackedWeights:
        """Lays out one matrix, whose rows are those of the parts, for `linear`.

        `normalized` says that its products are layer-normalised, so their size does not matter.
        `of_transformer` says that its inputs have outliers, and that it will not stay in cache.
        """

    def pack_recurrent(
        self, directions: list[np.ndarray], normalized: bool = False
    ) -> PackedWeights:
        """Lays out a recurrent layer's hidden weights for `encoder_layer`."""

    def screens(self, vocabulary: int) -> bool:
        """Whether an output layer of this size is faster with its logits estimated in int8."""

    def pack_output(
        self, weight: Buffer, bias: np.ndarray, screened: bool, of_transformer: bool = False
    ) -> PackedWeights:
        """Lays out an output layer for `output`. The weight comes from `embedding`."""

    def kernel(self, count: Count, op: _native.Op) -> Op:
        """Wraps a native op that both devices have a kernel for."""

    def linear(
        self, count: Count, out: Buffer, x: Buffer, weights: PackedWeights, repeats: int = 1
    ) -> Op:
        """Returns the op for out = x @ weights.T, over `repeats` times the count's rows."""

    def multi_head(
        self, count: Count, batch: _native.Batch, parity: int, cache: Cache, **arguments: Any
    ) -> Op:
        """Returns the op for multi-head attention; see MultiHeadArguments in csrc/common/ops.h."""

    def encoder_layer(
        self,
        count: Count,
        op: _native.Op,
        h: Buffer,
        hidden: Buffer,
        weights: PackedWeights,
        gain: Buffer = None,
    ) -> Op:
        """Returns the op that runs a native recurrence through all its time steps.

        Before each step it computes hidden = h @ weights.T, layer-normalised if there is a gain.
        """

    def output(
        self, batch: _native.Batch, counts: list[Count], heads: list[Head]
    ) -> list[list[Op]]:
        """Returns the ops from the heads' features to the next step's beam, for each parity."""

    def program(self, batch: _native.Batch, ops: OpLists, error_magnification: float) -> Program:
        """Returns the loop that runs the ops until every sentence is done.

        A back end that `rounds` divides the errors that it allows by `error_magnification`.
        """

    def write(self, buffer: Buffer, rows: Any) -> None:
        """Copies a caller's array or tensor to the start of a buffer."""

    def read(self, buffer: Buffer) -> np.ndarray:
        """Returns a buffer's values on the host."""
