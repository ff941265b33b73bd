"""The CUDA back end: torch buffers, cuBLAS products, and our kernels between them."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from pys2s import _native
from pys2s.devices.backend import Buffer, Cache, Count, Head, Op, OpLists, PackedWeights, Program
from pys2s.devices.cuda_graphs import GraphProgram, LaunchSizes, launch
from pys2s.devices.gpu import Gpu
from pys2s.devices.tensor_runners import TiledLogits
from pys2s.errors import DeviceError

_MOST_BATCH_ROWS = 10240
# Two workers each hold a batch, whose sizes are rounded up to powers of two, beside the weights.
_BATCH_SHARE_OF_MEMORY = 1 / 8
_MOST_BATCH_LOGITS = 1 << 27
# Multiply-adds from which splitting a product gains more than its extra launch costs.
_SMALLEST_SPLIT = 1 << 27


class Matrices(NamedTuple):
    """A weight matrix as cuBLAS takes it."""

    # [groups, outputs, inputs]; each group has its own columns of the input and of the output.
    plain: torch.Tensor
    # [outputs, 3 * inputs] in bfloat16; see SplitBfloat16 in csrc/common/ops.h.
    split: torch.Tensor | None = None


class CudaBackend:
    """See `Backend` for what each member does."""

    # While one worker's batch decodes, the other reads results and stages the next.
    workers = 2
    splits_small_requests = False
    selects_rows = False
    rounds = False
    is_gpu = True
    cached_share = 1.0
    largest_table = 1 << 28
    out_of_memory: tuple[type[Exception], ...] = (torch.OutOfMemoryError, MemoryError)

    def __init__(self, compute_type: str, gpu: Gpu) -> None:
        if compute_type == "bfloat16" and not gpu.has_bfloat16:
            raise DeviceError(f"{gpu.name} has no bfloat16: use float16")
        name = "float32" if compute_type == "default" else compute_type
        self.gpu = gpu
        self._dtype = getattr(torch, name)
        self.item_size = self.weight_size = self._dtype.itemsize
        self._splits = compute_type == "default" and gpu.has_bfloat16
        self.description = f"{compute_type} on {gpu.name}"
        self.batch_bytes = int(gpu.free_bytes() * _BATCH_SHARE_OF_MEMORY)
        # The bfloat16 parts of each matmul input that is in use, by its address and shape.
        self._parts = weakref.WeakValueDictionary[tuple[int, ...], torch.Tensor]()

    def batch_size(self, vocabulary: int, parameters: int, beam_size: int) -> int:
        # A power of two fills its bucket and its workspace.
        rows = min(_MOST_BATCH_ROWS, _MOST_BATCH_LOGITS // vocabulary)
        return 1 << max(0, (rows // beam_size).bit_length() - 1)

    def window(self, batch_size: int) -> int:
        # Small, because the GPU waits while the first window is tokenised.
        return min(4 * batch_size, 4096)

    def output_bytes(self, vocabulary: int) -> int:
        return 4 * vocabulary

    def cache_bytes(self, heads: int, head_size: int) -> int:
        return 2 * heads * head_size * self.item_size

    def cache(self, heads: int, head_size: int, tokens: int, paths: int) -> Cache:
        if head_size > _native.LARGEST_BUFFERED_HEAD:
            raise DeviceError(
                f"on cuda an attention head may be at most {_native.LARGEST_BUFFERED_HEAD} wide, "
                f"not {head_size}: use the CPU"
            )
        cache: dict[str, Any] = {"heads": heads, "head_size": head_size}
        if tokens:
            cache["cache"] = self.gpu.empty((tokens, 2 * heads * head_size), self._dtype)
            cache["ancestors"] = [self.int_buffer(paths, False) for _ in range(2)]
        return cache

    def zeros(self, shape: tuple[int, ...], float32: bool = False) -> Buffer:
        self.gpu.check_process()
        return self.gpu.empty(shape, torch.float32 if float32 else self._dtype).zero_()

    def int_buffer(self, count: int, shared: bool) -> Buffer:
        self.gpu.check_process()
        return self.gpu.int_buffer(count, shared)

    def constant(self, array: np.ndarray, float32: bool = False) -> Buffer:
        return self.zeros(array.shape, float32).copy_(torch.tensor(array, device="cpu"))

    def embedding(self, array: np.ndarray) -> Buffer:
        # The rows of zeros after the end are for `pack_output`, whose logits fill whole tiles.
        padded = self.zeros((_whole_tiles(len(array)), array.shape[1]))
        return padded[: len(array)].copy_(torch.tensor(array, device="cpu"))

    def table(self, embedding: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> Buffer:
        if bias is None:
            bias = np.zeros(len(weight), np.float32)
        x, w, b = (self.constant(array, float32=True) for array in (embedding, weight, bias))
        table = self.zeros((len(x), len(w)))
        with self.gpu.full_precision():
            return table.copy_(torch.addmm(b, x, w.T))

    def pack(
        self, *parts: np.ndarray, normalized: bool = False, of_transformer: bool = False
    ) -> PackedWeights:
        return self._matrices(self.constant(np.concatenate(parts)))

    def pack_recurrent(
        self, directions: list[np.ndarray], normalized: bool = False
    ) -> PackedWeights:
        return Matrices(self.constant(np.stack(directions)))

    def screens(self, vocabulary: int) -> bool:
        return False

    def pack_output(
        self, weight: Buffer, bias: np.ndarray, screened: bool, of_transformer: bool = False
    ) -> PackedWeights:
        padded = weight.as_strided((_whole_tiles(len(weight)), weight.shape[1]), weight.stride())
        return self._matrices(padded), self.constant(bias, float32=True)

    def kernel(self, count: Count, op: _native.Op) -> Op:
        return lambda sizes: self._launch(op, sizes, getattr(sizes, count.kind))

    def linear(
        self, count: Count, out: Buffer, x: Buffer, weights: PackedWeights, repeats: int = 1
    ) -> Op:
        plain, split = weights
        if repeats > 1:
            # Our own kernels would take the count for their number of rows.
            def multiply_parts(sizes: LaunchSizes) -> None:
                rows = getattr(sizes, count.kind) * repeats
                self.gpu.multiply(x[:rows], plain[0].T, out[:rows])

            return multiply_parts
        groups = len(plain)
        small_matmul = _native.small_matmul(count.value, out, x, plain.flatten(0, 1), groups)
        may_split = split is not None and len(x) * plain.numel() >= _SMALLEST_SPLIT
        if may_split:
            parts = self._room_for_parts(x)
            split_input = _native.split(count.value, parts, x)

        def multiply(sizes: LaunchSizes) -> None:
            rows = getattr(sizes, count.kind)
            if rows <= _native.SMALL_MATMUL_ROWS:
                self._launch(small_matmul, sizes, rows)
            elif may_split and rows * plain.numel() >= _SMALLEST_SPLIT:
                self._launch(split_input, sizes, rows)
                self.gpu.multiply(parts[:rows], split.T, out[:rows])
            elif groups == 1:
                self.gpu.multiply(x[:rows], plain[0].T, out[:rows])
            else:
                torch.bmm(_by_group(x[:rows], groups), plain.mT, out=_by_group(out[:rows], groups))

        return multiply

    def multi_head(
        self, count: Count, batch: _native.Batch, parity: int, cache: Cache, **arguments: Any
    ) -> Op:
        return self.kernel(count, _native.buffered_multi_head(batch, parity, **cache, **arguments))

    def encoder_layer(
        self,
        count: Count,
        op: _native.Op,
        h: Buffer,
        hidden: Buffer,
        weights: PackedWeights,
        gain: Buffer = None,
    ) -> Op:
        hidden_product = [self.linear(count, hidden, h, weights)]
        if gain is not None:
            normalize = _native.normalize(count.value, hidden, gain, len(weights.plain))
            hidden_product.append(self.kernel(count, normalize))

        def run_layer(sizes: LaunchSizes) -> None:
            for time in range(sizes.length):
                if time > 0:  # The first state is zero, and so is its product.
                    launch(hidden_product, sizes)
                self._launch(op, sizes, sizes.sentences, time)

        return run_layer

    def output(
        self, batch: _native.Batch, counts: list[Count], heads: list[Head]
    ) -> list[list[Op]]:
        first = heads[0]
        vocabulary = len(first.weights[1]) if first.weights else first.features[0].shape[1]
        tiled = TiledLogits.make(self._floats, len(first.features[0]), vocabulary)
        if len(heads) > 1:
            return self._blended_output(batch, counts, heads, tiled, vocabulary)
        if first.weights:
            tiled.bias[:vocabulary] = first.weights[1]
        selects = self._selects(batch, counts, tiled, first.normalize)
        return [
            [self._logits(count, tiled.logits, first, parity), selects[parity]]
            for parity, count in enumerate(counts)
        ]

    def program(self, batch: _native.Batch, ops: OpLists, error_magnification: float) -> Program:
        self.gpu.await_caller()
        once_a_batch, *steps = ops.unlabelled()
        return GraphProgram(self.gpu, batch, once_a_batch, steps)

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

    def _logits(self, count: Count, out: Buffer, head: Head, parity: int) -> Op:
        """Returns the op that writes a head's logits, less their bias, to a padded buffer."""
        x = head.features[parity]
        if head.weights:
            return self.linear(count, out, x, head.weights[0])
        return self.kernel(count, _native.add(count.value, out[:, : x.shape[1]], [x]))

    def _blended_output(
        self,
        batch: _native.Batch,
        counts: list[Count],
        heads: list[Head],
        tiled: TiledLogits,
        vocabulary: int,
    ) -> list[list[Op]]:
        """Returns `output`'s ops for an ensemble, or for a model that is fused with another."""
        logits = self._floats(tiled.logits.shape)
        scores = tiled.logits[:, :vocabulary]
        # Results report the ensemble's own log-probabilities, without the language model's part.
        is_fused = heads[-1].kind == "fuse"
        own = self._floats(scores.shape) if is_fused else scores
        stages: list[list[Op]] = [[], []]
        for head in heads:
            kind, weight, bias = head.kind, head.weight, head.weights and head.weights[1]
            out = scores if kind == "fuse" else own
            for parity, count in enumerate(counts):
                blend = _native.blend(
                    count.value, kind, out, own, logits[:, :vocabulary], bias, weight
                )
                stages[parity].append(self._logits(count, logits, head, parity))
                stages[parity].append(self.kernel(count, blend))
        selects = self._selects(batch, counts, tiled, False, own if is_fused else None)
        return [[*stage, select] for stage, select in zip(stages, selects, strict=True)]

    def _selects(
        self,
        batch: _native.Batch,
        counts: list[Count],
        tiled: TiledLogits,
        normalise: bool = True,
        own: Buffer = None,
    ) -> list[Op]:
        """Returns the op that ranks the logits and updates the beam, for each parity."""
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

    def _room_for_parts(self, x: Buffer) -> Buffer:
        """Returns a buffer for x's bfloat16 parts. Layers that share an input buffer share it."""
        key = (x.data_ptr(), *x.shape)
        if (parts := self._parts.get(key)) is None:
            parts = self.gpu.empty((len(x), 3 * x.shape[1]), torch.bfloat16).zero_()
            self._parts[key] = parts
        return parts

    def _launch(self, op: _native.Op, sizes: LaunchSizes, rows: int, time: int = 0) -> None:
        self.gpu.kernels.launch(
            op, self.gpu.index, sizes.stream, rows, sizes.sentences, time, sizes.length
        )


def _whole_tiles(tokens: int) -> int:
    return tokens + -tokens % _native.LOGIT_TILE


def _by_group(matrix: Buffer, groups: int) -> Buffer:
    """Views [rows, groups * width] as [groups, rows, width]."""
    return matrix.unflatten(1, (groups, -1)).transpose(0, 1)
