"""The CPU back end: numpy buffers, and op lists that run natively."""

import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pys2s import _native
from pys2s.decoding.ensembles import blend_ops
from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Buffer, Cache, Count, Head, Op, OpLists, PackedWeights, Program
from pys2s.devices.hardware import instruction_set
from pys2s.devices.profile import Profile

_CACHE_LINE = 64
# A batch's rows, for models below each number of parameters. A small batch keeps its values in
# cache. But a large model reads its weights from memory at every step, which more rows must share.
_BATCH_ROWS = ((15_000_000, 95), (50_000_000, 160), (math.inf, 384))
_LARGEST_POOL = 4
# A table is built in slices, so that its embedding is never held twice.
_TABLE_ROWS = 480
# Screening pays only if few tokens need a second look.
_SMALLEST_SCREENED_VOCABULARY = 512


class CpuBackend:
    """See `Backend` for what each member does. Set `profile` to have the ops timed."""

    splits_small_requests = True
    selects_rows = True
    is_gpu = False
    # A cache grows as needed. Hypotheses share most tokens, and most end long before their limit.
    cached_share = 1 / 6
    largest_table = 1 << 26
    item_size = 4
    batch_bytes = 32 << 20
    out_of_memory: tuple[type[Exception], ...] = (MemoryError,)

    def __init__(self, compute_type: str, threads: int) -> None:
        self.isa = instruction_set()
        self.workers = threads
        self.description = f"{compute_type} on the CPU ({self.isa})"
        self.profile: Profile | None = None
        self._compute_type = compute_type
        # The fastest format whose rounding does not change the answers.
        self._precise_format = "float32"
        if compute_type != "float32" and _native.has_fast_int16(self.isa):
            self._precise_format = "int16"
        self._format = "int8" if compute_type == "int8" else self._precise_format
        self.rounds = self._format == "int16"
        self.weight_size = np.dtype(self._format).itemsize
        # By process, since threads do not survive a fork.
        self._pools: dict[int, _native.ThreadPool] = {}

    def batch_size(self, vocabulary: int, parameters: int, beam_size: int) -> int:
        rows = next(rows for limit, rows in _BATCH_ROWS if parameters < limit)
        return max(1, rows // beam_size)

    def window(self, batch_size: int) -> int:
        return min(32 * self.workers * batch_size, 8192)

    def output_bytes(self, vocabulary: int) -> int:
        # Logits are made for a few sentences at a time, however large the batch is.
        return 0

    def cache_bytes(self, heads: int, head_size: int) -> int:
        return self.cache(heads, head_size, 0, 0).token_bytes

    def cache(self, heads: int, head_size: int, tokens: int, paths: int) -> Cache:
        return _native.KeyValues(heads, head_size, self._precise_format == "int16")

    def zeros(self, shape: tuple[int, ...], float32: bool = False) -> Buffer:
        size = math.prod(shape)
        memory = np.zeros(size + _CACHE_LINE // 4, np.float32)
        start = -memory.ctypes.data % _CACHE_LINE // 4
        return memory[start : start + size].reshape(shape)

    def int_buffer(self, count: int, shared: bool) -> Buffer:
        return self.zeros((count,)).view(np.int32)

    def constant(self, array: np.ndarray, float32: bool = False) -> Buffer:
        buffer = self.zeros(array.shape)
        buffer[...] = array
        return buffer

    def embedding(self, array: np.ndarray) -> Buffer:
        is_usable = array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned
        return array if is_usable else self.constant(array)

    def table(self, embedding: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> Buffer:
        table = self.zeros((len(embedding), len(weight)))
        weights = _pack(self.isa, [weight], "float32")
        for first in range(0, len(table), _TABLE_ROWS):
            x = self.constant(embedding[first : first + _TABLE_ROWS])
            count = np.array([len(x)], np.int32)
            _native.Runner(self.isa).run([_native.packed_matmul(count, table[first:], x, weights)])
        if bias is not None:
            table += self.constant(bias)
        return table

    def pack(
        self, *parts: np.ndarray, normalized: bool = False, of_transformer: bool = False
    ) -> PackedWeights:
        return _pack(
            self.isa, parts, self._format, normalized=normalized, of_transformer=of_transformer
        )

    def pack_recurrent(
        self, directions: list[np.ndarray], normalized: bool = False
    ) -> PackedWeights:
        return [self.pack(weight, normalized=normalized) for weight in directions]

    def screens(self, vocabulary: int) -> bool:
        if self._compute_type == "float32" or vocabulary < _SMALLEST_SCREENED_VOCABULARY:
            return False
        # The baseline has no byte instructions, so its int8 is no faster than float32.
        return self._compute_type == "int8" or self.isa != "baseline"

    def pack_output(
        self, weight: Buffer, bias: np.ndarray, screened: bool, of_transformer: bool = False
    ) -> PackedWeights:
        bias = self.constant(bias)
        pack_precise = functools.partial(
            _pack, self.isa, [weight], self._precise_format, bias, of_transformer=of_transformer
        )
        if not screened:
            # A Transformer holds its embedding anyway, and with it the logits can be shortlisted.
            return pack_precise(), weight if of_transformer else None
        # A Transformer's fallback reads the embedding as it is. Packing that again for a few rows
        # would take as much memory as all its other weights.
        fallback = None if of_transformer else pack_precise
        return _native.PackedWeights(
            self.isa, weight, "int8", bias, fallback, of_transformer=of_transformer
        ), weight

    def kernel(self, count: Count, op: _native.Op) -> Op:
        return op

    def linear(
        self, count: Count, out: Buffer, x: Buffer, weights: PackedWeights, repeats: int = 1
    ) -> Op:
        if count.selection is not None:
            out, x = (out, count.selection), (x, count.selection)
        return _native.packed_matmul(count.value, out, x, weights, repeats)

    def multi_head(
        self, count: Count, batch: _native.Batch, parity: int, cache: Cache, **arguments: Any
    ) -> Op:
        return _native.multi_head(batch, parity, stored=cache, **arguments)

    def encoder_layer(
        self,
        count: Count,
        op: _native.Op,
        h: Buffer,
        hidden: Buffer,
        weights: PackedWeights,
        gain: Buffer = None,
    ) -> Op:
        return _native.encoder_layer(op, weights, gain)

    def output(
        self, batch: _native.Batch, counts: list[Count], heads: list[Head]
    ) -> list[list[Op]]:
        if heads[0].weights is None:
            return [self._select(batch, parity, counts[parity], heads) for parity in (0, 1)]
        stages = []
        for parity in (0, 1):
            bound: list[Any] = [
                (head.features[parity], *head.weights, head.kind, head.weight) for head in heads
            ]
            stages.append([_native.output(batch, parity, bound)])
        return stages

    def program(self, batch: _native.Batch, ops: OpLists, error_magnification: float) -> Program:
        once_a_batch, even, odd = ops.unlabelled()
        program = _native.Program(self.isa, batch, once_a_batch, even, odd, error_magnification)
        labels = [label for label, _ in itertools.chain(*ops)]

        def run(shape: BatchShape, alone: bool, stepwise: bool) -> Iterator[int]:
            # A paused search cannot keep the helper threads from the next caller.
            pool = self._pool() if alone and self.workers > 1 and not stepwise else None
            profile = self.profile
            program.restart(profile is not None)
            while not program.run(pool, stepwise):
                yield 1
            if profile:
                profile.add(zip(labels, program.seconds(), strict=True), program.row_counts())

        return run

    def write(self, buffer: Buffer, rows: Any) -> None:
        buffer[: len(rows)] = rows if isinstance(rows, np.ndarray) else rows.float().cpu().numpy()

    def read(self, buffer: Buffer) -> np.ndarray:
        return buffer

    def _select(
        self, batch: _native.Batch, parity: int, count: Count, heads: list[Head]
    ) -> list[Op]:
        """Returns the ops from the heads' scores to the next step's beam."""
        scores = heads[0].features[parity]
        if len(heads) == 1:
            return [_native.select(batch, parity, scores, normalise=heads[0].normalize)]
        own = self.zeros(scores.shape)
        fused = self.zeros(scores.shape) if heads[-1].kind == "fuse" else own
        terms = [(head.features[parity], head.kind, head.weight) for head in heads]
        return [
            *blend_ops(count.value, terms, own, fused),
            _native.select(
                batch, parity, fused, normalise=False, own=None if fused is own else own
            ),
        ]

    def _pool(self) -> _native.ThreadPool:
        pid = os.getpid()
        if pid not in self._pools:
            self._pools = {pid: _native.ThreadPool(min(self.workers, _LARGEST_POOL) - 1)}
        return self._pools[pid]


def _pack(
    isa: str,
    parts: Sequence[np.ndarray],
    format: str,
    bias: Buffer = None,
    normalized: bool = False,
    of_transformer: bool = False,
) -> PackedWeights:
    """Packs the parts as one matrix.

    int16 weights can pack the parts again in float32, for a row that int16 would round too far.
    """
    fallback = functools.partial(_pack, isa, parts, "float32", bias) if format == "int16" else None
    whole = np.concatenate(parts, dtype=np.float32) if len(parts) > 1 else parts[0]
    whole = np.require(whole, np.float32, ["C_CONTIGUOUS", "ALIGNED"])
    return _native.PackedWeights(isa, whole, format, bias, fallback, normalized, of_transformer)
