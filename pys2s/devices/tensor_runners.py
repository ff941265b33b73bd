"""Runs native ops on torch tensors, on whichever device they are."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pys2s import _native
from pys2s.devices import hardware
from pys2s.devices.gpu import Gpu


def _torchs_threads() -> int:
    """Returns the address of torch's GOMP_parallel; 0 without one, or after a fork."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if not entry or hardware.is_forked():
        return 0
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


class TiledLogits(NamedTuple):
    """What CUDA's top-k reads: logits padded to whole tiles, their bias, and scratch space."""

    logits: Tensor
    bias: Tensor
    tiles: Tensor

    @classmethod
    def make(
        cls, zeros: Callable[[tuple[int, ...]], Tensor], rows: int, vocabulary: int
    ) -> "TiledLogits":
        """Allocates the buffers. The padding's bias is minus infinity, so it is never chosen."""
        tiles = -(-vocabulary // _native.LOGIT_TILE)
        bias = zeros((tiles * _native.LOGIT_TILE,))
        bias[vocabulary:] = -torch.inf
        return cls(zeros((rows, len(bias))), bias, zeros((rows * tiles * 2,)))


class CpuRunner:
    """Runs ops on the calling thread. `rows` and `sentences` matter only to CUDA's launches."""

    device = torch.device("cpu")
    tiled = False

    def __init__(self, isa: str) -> None:
        self._runner = _native.Runner(isa)
        self._matmul = _native.TrainingMatmul(isa, False)
        self._pool: _native.ThreadPool | None = None
        self._pool_key = (0, 1)

    def run(
        self, ops: Sequence[_native.Op], rows: int = 1, sentences: int = 1, pool: Any = None
    ) -> None:
        self._runner.run(ops, pool)

    def run_parallel(self, ops: Sequence[_native.Op], rows: int, sentences: int) -> None:
        """Runs the ops on as many threads as torch uses."""
        key = os.getpid(), torch.get_num_threads()
        if key != self._pool_key:
            self._pool = _native.ThreadPool(key[1] - 1, _torchs_threads())
            self._pool_key = key
        self._runner.run(ops, self._pool)

    def multiply(self, out: Tensor, x: Tensor, weight: Tensor) -> None:
        """Computes out = x @ weight.T. It packs the weight each time, so it suits many rows."""
        self._matmul.pack(weight, False, None, None)
        self._matmul.multiply(out, x, False, None)

    def int_buffer(self, count: int, shared: bool = False) -> Any:
        # numpy's arrays are made and bound several times sooner than torch's.
        return np.zeros(count, np.int32)

    def count(self, rows: int) -> Any:
        """Returns a buffer that tells an op its number of rows."""
        return np.array([rows], np.int32)

    def wait(self) -> None:
        pass


class CudaRunner:
    """Launches ops on the caller's stream. It has the methods of `CpuRunner`."""

    tiled = True

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.device = gpu.device
        self.int_buffer = gpu.int_buffer
        self.wait = gpu.await_caller

    def run(
        self, ops: Sequence[_native.Op], rows: int = 1, sentences: int = 1, pool: Any = None
    ) -> None:
        stream = self._gpu.caller_stream()
        for op in ops:
            self._gpu.kernels.launch(op, self._gpu.index, stream, rows, sentences)

    run_parallel = run

    def count(self, rows: int) -> Any:
        return torch.full((1,), rows, dtype=torch.int32, device=self.device)


TensorRunner = CpuRunner | CudaRunner


class _PerThread(threading.local):
    """Holds a CPU runner for each thread, since a runner has scratch space."""

    def __init__(self) -> None:
        self.cpu = CpuRunner(hardware.instruction_set())


_per_thread = _PerThread()


@functools.cache
def _runner_for_gpu(index: int | None) -> CudaRunner:
    return CudaRunner(Gpu(index))


def runner_for(device: torch.device) -> TensorRunner:
    """Returns the runner for tensors on a device. The CPU's serves every device but CUDA."""
    return _runner_for_gpu(device.index) if device.type == "cuda" else _per_thread.cpu
