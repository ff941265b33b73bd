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


def _torchs_threads() -> int:
    """The address of the OpenMP entry that torch uses, or 0. Its threads do not survive a fork."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if not entry or hardware.is_forked():
        return 0
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


class TiledLogits(NamedTuple):
    """What CUDA's top-k reads: logits padded to whole tiles, their bias, and scratch."""

    logits: Tensor
    bias: Tensor
    tiles: Tensor

    @classmethod
    def make(
        cls, zeros: Callable[[tuple[int, ...]], Tensor], rows: int, vocabulary: int
    ) -> "TiledLogits":
        tiles = -(-vocabulary // _native.LOGIT_TILE)
        bias = zeros((tiles * _native.LOGIT_TILE,))
        bias[vocabulary:] = -torch.inf
        return cls(zeros((rows, len(bias))), bias, zeros((rows * tiles * 2,)))


class CpuRunner:
    device = torch.device("cpu")
    tiled = False

    def __init__(self, isa: str) -> None:
        self._runner, self._factor = _native.Runner(isa), _native.TrainingMatmul(isa, False)
        self._pool: _native.ThreadPool | None = None
        self._pool_key = (0, 1)

    def run(
        self, ops: Sequence[_native.Op], rows: int = 1, sentences: int = 1, pool: Any = None
    ) -> None:
        self._runner.run(ops, pool)

    def run_wide(self, ops: Sequence[_native.Op], rows: int, sentences: int) -> None:
        """As `run`, with as many threads as torch uses."""
        key = os.getpid(), torch.get_num_threads()
        if key != self._pool_key:
            self._pool, self._pool_key = _native.ThreadPool(key[1] - 1, _torchs_threads()), key
        self._runner.run(ops, self._pool)

    def multiply(self, out: Tensor, x: Tensor, weight: Tensor) -> None:
        """out = x @ weight.T on one thread, for enough rows to pay for packing the weight."""
        self._factor.pack(weight, False, None, None)
        self._factor.multiply(out, x, False, None)

    def int_buffer(self, count: int, shared: bool = False) -> Any:
        # numpy's arrays are made and bound several times sooner than torch's.
        return np.zeros(count, np.int32)

    def count(self, rows: int) -> Any:
        return np.array([rows], np.int32)

    def wait(self) -> None:
        pass


class CudaRunner:
    tiled = True

    def __init__(self, device: torch.device) -> None:
        self.device, self._index, self._module = device, device.index, hardware.cuda_module()
        hardware.probe_gpu(self._module, self._index)

    def run(
        self, ops: Sequence[_native.Op], rows: int = 1, sentences: int = 1, pool: Any = None
    ) -> None:
        stream = self._stream()
        for op in ops:
            self._module.launch(op, self._index, stream, rows, sentences)

    run_wide = run

    def int_buffer(self, count: int, shared: bool = False) -> Any:
        if shared:
            return torch.zeros(count, dtype=torch.int32, device="cpu", pin_memory=True)
        return torch.zeros(count, dtype=torch.int32, device=self.device)

    def count(self, rows: int) -> Any:
        return torch.full((1,), rows, dtype=torch.int32, device=self.device)

    def wait(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()

    def _stream(self) -> int:
        return torch.cuda.current_stream(self.device).cuda_stream


TensorRunner = CpuRunner | CudaRunner


class _PerThread(threading.local):
    """A runner's scratch space serves one thread."""

    def __init__(self) -> None:
        self.cpu = CpuRunner(hardware.instruction_set())


_per_thread = _PerThread()
_for_gpu = functools.cache(CudaRunner)


def runner_for(device: torch.device) -> TensorRunner:
    """The CPU's serve every device but CUDA."""
    return _for_gpu(device) if device.type == "cuda" else _per_thread.cpu
