"""Everything that needs a real GPU: finding it, pinned memory, cuBLAS settings, graph capture."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pys2s.errors import DeviceError

# Capture changes process-wide settings, so one thread captures at a time.
_CAPTURING = threading.Lock()


def load_kernels() -> Any:
    try:
        return importlib.import_module("pys2s._cuda")
    except ModuleNotFoundError as error:
        raise DeviceError(
            "this pys2s was built without CUDA: put nvcc on PATH and reinstall with PYS2S_CUDA=1"
        ) from error


class Gpu:
    def __init__(self, index: int | None) -> None:
        self.kernels = load_kernels()
        if not torch.backends.cuda.is_built():
            raise DeviceError(
                f"torch {torch.__version__} has no CUDA support: install a CUDA build of torch"
            )
        if torch.cuda._is_in_bad_fork():
            raise DeviceError(_FORKED)
        if not torch.cuda.is_available():
            raise DeviceError(
                "no GPU was found: check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU"
            )
        self.index = torch.cuda.current_device() if index is None else index
        if self.index >= torch.cuda.device_count():
            raise DeviceError(
                f"there is no cuda:{index}; {torch.cuda.device_count()} GPUs were found"
            )
        try:
            self.kernels.probe(self.index)
        except RuntimeError as error:
            raise DeviceError(str(error)) from error
        self.device = torch.device("cuda", self.index)
        self.name = torch.cuda.get_device_name(self.index)
        self.has_bfloat16 = torch.cuda.get_device_capability(self.index) >= (8, 0)
        self._pid = os.getpid()

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise DeviceError(_FORKED)

    def shared_words(self, count: int) -> torch.Tensor:
        return torch.zeros(count, dtype=torch.int32, pin_memory=True)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def new_stream(self) -> Any:
        return torch.cuda.Stream(self.device)

    def await_caller(self) -> None:
        """Waits for what torch has queued on the caller's stream."""
        torch.cuda.current_stream(self.device).synchronize()

    def multiply(self, x: torch.Tensor, weight: torch.Tensor, out: torch.Tensor) -> None:
        """out = x @ weight, where `out` may be float32 though the others are not."""
        if out.dtype == x.dtype:
            torch.mm(x, weight, out=out)
        else:
            torch.mm(x, weight, out.dtype, out=out)

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        matmul = torch.backends.cuda.matmul
        wanted = {
            "allow_fp16_reduced_precision_reduction": False,
            "allow_bf16_reduced_precision_reduction": False,
            "allow_fp16_accumulation": False,
        }
        changes: dict[str, Any] = wanted | (
            {"fp32_precision": "ieee"} if matmul.fp32_precision == "tf32" else {}
        )
        with _CAPTURING, torch.inference_mode(), torch.autocast("cuda", enabled=False):
            before = {name: getattr(matmul, name) for name in changes}
            try:
                for name, value in changes.items():
                    setattr(matmul, name, value)
                yield
            finally:
                for name, value in before.items():
                    setattr(matmul, name, value)

    def capture(self, stream: Any, launch: Callable[[], None]) -> Any:
        """A graph of what `launch` queues. Nothing of it runs yet."""
        graph = torch.cuda.CUDAGraph()
        with self.full_precision(), torch.cuda.device(self.device), torch.cuda.stream(stream):
            # cuBLAS makes its handle and workspace at a thread's first product on a stream.
            warm_up = torch.ones(8, 8, device=self.device)
            torch.mm(warm_up, warm_up)
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                launch()
            finally:
                graph.capture_end()
        return graph


_FORKED = "CUDA cannot be used after fork: start processes with the 'spawn' method"
