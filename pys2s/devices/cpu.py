"""The CPU back end: numpy buffers, and op lists that run natively."""

import functools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pys2s import _native
from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Buffer, Count, Head, Op, Program, Weights
from pys2s.devices.hardware import instruction_set

_CACHE_LINE = 64
_BATCH_ROWS = 160
_LARGEST_POOL = 4
# A table is built in slices, so that its embedding is never held twice.
_TABLE_ROWS = 480
# Screening pays only if few tokens need a second look.
_SMALLEST_SCREENED_VOCABULARY = 512
_LARGEST_SCREENING_ERROR = 0.1


class CpuBackend:
    splits_small_requests = True
    selects_rows = True
    largest_table = 1 << 26
    out_of_memory: tuple[type[Exception], ...] = (MemoryError,)

    def __init__(self, compute_type: str, threads: int) -> None:
        self.isa, self.workers = instruction_set(), threads
        self.description = f"{compute_type} on the CPU ({self.isa})"
        self._fine = (
            "int16" if compute_type != "float32" and _native.has_fast_int16(self.isa) else "float32"
        )
        self._format = "int8" if compute_type == "int8" else self._fine
        # The baseline has no byte instructions, so its int8 is no faster than float32.
        self._screens = compute_type == "int8" or (
            compute_type == "default" and self.isa != "baseline"
        )
        self._pools: dict[int, _native.ThreadPool] = {}

    def batch_size(self, vocabulary: int, beam_size: int) -> int:
        return max(1, _BATCH_ROWS // beam_size)

    def window(self, batch_size: int) -> int:
        return min(32 * self.workers * batch_size, 8192)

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

    def table(self, embedding: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Buffer:
        table = self.zeros((len(embedding), len(weight)))
        weights = _pack(self.isa, [weight], "float32")
        for first in range(0, len(table), _TABLE_ROWS):
            x = self.constant(embedding[first : first + _TABLE_ROWS])
            product = _native.packed_matmul(np.array([len(x)], np.int32), table[first:], x, weights)
            _native.Runner(self.isa).run([product])
        table += self.constant(bias)
        return table

    def pack(self, *parts: np.ndarray) -> Weights:
        return _pack(self.isa, parts, self._format)

    def pack_recurrent(self, directions: list[np.ndarray]) -> Weights:
        return [self.pack(weight) for weight in directions]

    def pack_output(self, weight: Buffer, bias: np.ndarray, exact: bool = False) -> Weights:
        bias = self.constant(bias)
        if self._screens and not exact and len(weight) >= _SMALLEST_SCREENED_VOCABULARY:
            packed = _native.PackedWeights(self.isa, weight, "int8", bias)
            # Judged on features spread evenly from -1 to 1; each row is judged again as it comes.
            if packed.error(1.0, weight.shape[1] / 3) <= _LARGEST_SCREENING_ERROR:
                return packed, weight
        return _pack(self.isa, [weight], self._fine, bias), None

    def kernel(self, count: Count, op: _native.Op) -> Op:
        return op

    def linear(self, count: Count, out: Buffer, x: Buffer, weights: Weights) -> Op:
        if count.selection is not None:
            out, x = (out, count.selection), (x, count.selection)
        return _native.packed_matmul(count.value, out, x, weights)

    def encoder_layer(
        self,
        count: Count,
        op: _native.Op,
        h: Buffer,
        hidden: Buffer,
        weights: Weights,
        gain: Buffer = None,
    ) -> Op:
        return _native.encoder_layer(op, weights, gain)

    def output(
        self, batch: _native.Batch, counts: list[Count], heads: list[Head]
    ) -> list[list[Op]]:
        bound: list[Any] = [
            (features, *weights, kind, weight) for features, weights, kind, weight in heads
        ]
        return [[_native.output(batch, parity, bound)] for parity in (0, 1)]

    def program(self, batch: _native.Batch, prologue: list[Op], steps: list[list[Op]]) -> Program:
        program = _native.Program(self.isa, batch, prologue, *steps)

        def run(size: BatchShape, alone: bool, stepwise: bool) -> Iterator[int]:
            # A paused search cannot keep the team from the next caller.
            pool = self._pool() if alone and self.workers > 1 and not stepwise else None
            done = program.run(True, pool, stepwise)
            while not done:
                yield 1
                done = program.run(False, pool, stepwise)

        return run

    def _pool(self) -> _native.ThreadPool:
        pid = os.getpid()
        if pid not in self._pools:
            self._pools = {pid: _native.ThreadPool(min(self.workers, _LARGEST_POOL) - 1)}
        return self._pools[pid]

    def write(self, buffer: Buffer, rows: Any) -> None:
        buffer[: len(rows)] = rows if isinstance(rows, np.ndarray) else rows.float().cpu().numpy()

    def read(self, buffer: Buffer) -> np.ndarray:
        return buffer


def _pack(isa: str, parts: Sequence[np.ndarray], format: str, bias: Buffer = None) -> Weights:
    """In int16 it keeps the parts, most of them the model's own arrays, for a later float32."""
    exact = functools.partial(_pack, isa, parts, "float32", bias) if format == "int16" else None
    whole = np.concatenate(parts, dtype=np.float32)
    return _native.PackedWeights(isa, np.ascontiguousarray(whole), format, bias, exact)
