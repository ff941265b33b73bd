"""The CUDA back end: torch buffers, cuBLAS products, and our kernels between them."""

from typing import Any, NamedTuple

import numpy as np
import torch

from pys2s import _native
from pys2s.devices.backend import Buffer, Count, Head, Op, Program, Weights
from pys2s.devices.cuda_graphs import GraphProgram, LaunchSizes, launch
from pys2s.devices.gpu import Gpu
from pys2s.devices.tensor_runners import TiledLogits
from pys2s.errors import DeviceError

_MOST_BATCH_ROWS = 10240
_MOST_BATCH_LOGITS = 1 << 27
# Multiply-adds from which splitting a product gains more than its extra launch costs.
_SMALLEST_SPLIT = 1 << 27


class Matrices(NamedTuple):
    # [groups, outputs, inputs]; each group has its own columns of the input and of the output.
    plain: torch.Tensor
    # [outputs, 3 * inputs] in bfloat16; see Split in csrc/common/ops.h.
    split: torch.Tensor | None = None


class CudaBackend:
    # While one worker's batch decodes, the other reads results and stages the next.
    workers = 2
    splits_small_requests = False
    selects_rows = False
    largest_table = 1 << 28
    out_of_memory: tuple[type[Exception], ...] = (torch.OutOfMemoryError, MemoryError)

    def __init__(self, compute_type: str, gpu: Gpu) -> None:
        if compute_type == "bfloat16" and not gpu.has_bfloat16:
            raise DeviceError(f"{gpu.name} has no bfloat16: use float16")
        name = "float32" if compute_type == "default" else compute_type
        self.gpu, self._dtype = gpu, getattr(torch, name)
        self._splits = compute_type == "default" and gpu.has_bfloat16
        self.description = f"{compute_type} on {gpu.name}"

    def batch_size(self, vocabulary: int, beam_size: int) -> int:
        # A power of two fills its bucket and its workspace.
        rows = min(_MOST_BATCH_ROWS, _MOST_BATCH_LOGITS // vocabulary)
        return 1 << max(0, (rows // beam_size).bit_length() - 1)

    def window(self, batch_size: int) -> int:
        # Small, because the GPU waits while the first window is tokenised.
        return min(4 * batch_size, 4096)

    def zeros(self, shape: tuple[int, ...], float32: bool = False) -> Buffer:
        self.gpu.check_process()
        return self.gpu.empty(shape, torch.float32 if float32 else self._dtype).zero_()

    def int_buffer(self, count: int, shared: bool) -> Buffer:
        self.gpu.check_process()
        return (
            self.gpu.pinned_ints(count) if shared else self.gpu.empty((count,), torch.int32).zero_()
        )

    def constant(self, array: np.ndarray, float32: bool = False) -> Buffer:
        return self.zeros(array.shape, float32).copy_(torch.tensor(array, device="cpu"))

    def table(self, embedding: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Buffer:
        x, w, b = (self.constant(array, float32=True) for array in (embedding, weight, bias))
        table = self.zeros((len(x), len(w)))
        with self.gpu.full_precision():
            return table.copy_(torch.addmm(b, x, w.T))

    def pack(self, *parts: np.ndarray) -> Weights:
        return self._matrices(self.constant(np.concatenate(parts)))

    def pack_recurrent(self, directions: list[np.ndarray]) -> Weights:
        return Matrices(self.constant(np.stack(directions)))

    def pack_output(self, weight: Buffer, bias: np.ndarray, exact: bool = False) -> Weights:
        spare = -len(weight) % _native.LOGIT_TILE
        if spare:
            weight, rows = self.zeros((len(weight) + spare, weight.shape[1])), weight
            weight[: len(rows)] = rows
        return self._matrices(weight), self.constant(bias, float32=True)

    def kernel(self, count: Count, op: _native.Op) -> Op:
        return lambda bounds: self._launch(op, bounds, getattr(bounds, count.kind))

    def linear(self, count: Count, out: Buffer, x: Buffer, weights: Weights) -> Op:
        plain, split = weights
        groups = len(plain)
        few_rows = _native.small_matmul(count.value, out, x, plain.flatten(0, 1), groups)
        splits = split is not None and len(x) * plain.numel() >= _SMALLEST_SPLIT
        if splits:
            parts = self.gpu.empty((len(x), 3 * x.shape[1]), torch.bfloat16).zero_()
            split_input = _native.split(count.value, parts, x)

        def step(bounds: LaunchSizes) -> None:
            rows = getattr(bounds, count.kind)
            if rows <= _native.SMALL_MATMUL_ROWS:
                self._launch(few_rows, bounds, rows)
            elif splits and rows * plain.numel() >= _SMALLEST_SPLIT:
                self._launch(split_input, bounds, rows)
                self.gpu.multiply(parts[:rows], split.T, out[:rows])
            elif groups == 1:
                self.gpu.multiply(x[:rows], plain[0].T, out[:rows])
            else:
                left, result = (
                    part[:rows].unflatten(1, (groups, -1)).transpose(0, 1) for part in (x, out)
                )
                torch.bmm(left, plain.mT, out=result)

        return step

    def encoder_layer(
        self,
        count: Count,
        op: _native.Op,
        h: Buffer,
        hidden: Buffer,
        weights: Weights,
        gain: Buffer = None,
    ) -> Op:
        products = [self.linear(count, hidden, h, weights)]
        if gain is not None:
            normalize = _native.normalize(count.value, hidden, gain, len(weights.plain))
            products.append(self.kernel(count, normalize))

        def step(bounds: LaunchSizes) -> None:
            for time in range(bounds.length):
                launch(products if time else [], bounds)
                self._launch(op, bounds, bounds.sentences, time)

        return step

    def output(
        self, batch: _native.Batch, counts: list[Count], heads: list[Head]
    ) -> list[list[Op]]:
        features, (matrices, bias), _, _ = heads[0]
        tiled = TiledLogits.make(self._floats, len(features), len(bias))
        if heads[1:]:
            return self._blended(batch, counts, heads, tiled, len(bias))
        tiled.bias[: len(bias)] = bias
        return [
            [self.linear(count, tiled.logits, features, matrices), select]
            for count, select in zip(counts, self._selects(batch, counts, tiled), strict=True)
        ]

    def program(self, batch: _native.Batch, prologue: list[Op], steps: list[list[Op]]) -> Program:
        self.gpu.await_caller()
        return GraphProgram(self.gpu, batch, prologue, steps)

    def write(self, buffer: Buffer, rows: Any) -> None:
        self.gpu.check_process()
        rows = rows if isinstance(rows, torch.Tensor) else torch.as_tensor(rows, device="cpu")
        with torch.inference_mode():
            buffer[: len(rows)].copy_(rows)
        self.gpu.await_caller()

    def read(self, buffer: Buffer) -> np.ndarray:
        return buffer.cpu().numpy()

    def _floats(self, shape: tuple[int, ...]) -> Buffer:
        return self.zeros(shape, float32=True)

    def _blended(
        self,
        batch: _native.Batch,
        counts: list[Count],
        heads: list[Head],
        tiled: TiledLogits,
        size: int,
    ) -> list[list[Op]]:
        logits, scores = self._floats(tiled.logits.shape), tiled.logits[:, :size]
        fused = heads[-1].kind == "fuse"
        own = self._floats(scores.shape) if fused else scores
        stages: list[list[Op]] = [[], []]
        for features, (matrices, bias), kind, weight in heads:
            out = scores if kind == "fuse" else own
            for stage, count in zip(stages, counts, strict=True):
                blend = _native.blend(count.value, kind, out, own, logits[:, :size], bias, weight)
                stage += [self.linear(count, logits, features, matrices), self.kernel(count, blend)]
        selects = self._selects(batch, counts, tiled, False, own if fused else None)
        return [[*stage, select] for stage, select in zip(stages, selects, strict=True)]

    def _selects(
        self,
        batch: _native.Batch,
        counts: list[Count],
        tiled: TiledLogits,
        normalise: bool = True,
        own: Buffer = None,
    ) -> list[Op]:
        weights = self._floats((tiled.logits.numel(),)) if batch.sampling else None
        return [
            self.kernel(count, _native.select(batch, parity, *tiled, normalise, own, weights))
            for parity, count in enumerate(counts)
        ]

    def _matrices(self, weight: Buffer) -> Matrices:
        if not self._splits:
            return Matrices(weight[None])
        high = weight.bfloat16()
        return Matrices(weight[None], torch.cat([high, high, (weight - high).bfloat16()], 1))

    def _launch(self, op: _native.Op, bounds: LaunchSizes, rows: int, time: int = 0) -> None:
        self.gpu.kernels.launch(op, self.gpu.index, bounds.stream, rows, bounds.sentences, time)
