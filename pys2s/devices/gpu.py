"""Everything that needs a real GPU: finding it, pinned memory, cuBLAS settings, graph capture."""

import collections
import gc
import importlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pys2s.errors import DeviceError
from pys2s.precision import real_float32

# Capture changes process-wide settings, so one thread captures at a time.
_CAPTURING = threading.Lock()
# For each device, the streams that no recorder uses, each with its old graphs.
_RETIRED: dict[int, list[tuple[int, list[Any]]]] = collections.defaultdict(list)
_LOOSE_SUMS = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)
_FORKED = "CUDA cannot be used after fork: start processes with the 'spawn' method"


class Gpu:
    """One GPU, checked to be usable. None is torch's current one."""

    def __init__(self, index: int | None) -> None:
        self.kernels = _load_kernels()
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

    def free_bytes(self) -> int:
        """Returns the memory that is free, or that torch holds without using it."""
        unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + unused

    def int_buffer(self, count: int, shared: bool = False) -> torch.Tensor:
        """Allocates zeroed int32s: on the GPU, or in pinned memory if they are `shared`."""
        if shared:
            return torch.zeros(count, dtype=torch.int32, device="cpu", pin_memory=True)
        return torch.zeros(count, dtype=torch.int32, device=self.device)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def recorder(self) -> "Recorder":
        return Recorder(self)

    def caller_stream(self) -> int:
        """Returns the handle of the stream that torch is using in this thread."""
        return torch.cuda.current_stream(self.device).cuda_stream

    def await_caller(self) -> None:
        """Waits for what torch has queued on the caller's stream."""
        torch.cuda.current_stream(self.device).synchronize()

    def multiply(self, x: torch.Tensor, weight: torch.Tensor, out: torch.Tensor) -> None:
        """Computes out = x @ weight, where `out` may be float32 though the others are not."""
        if out.dtype == x.dtype:
            torch.mm(x, weight, out=out)
        else:
            torch.mm(x, weight, out.dtype, out=out)

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """Turns off torch's less exact matmuls, and keeps other threads from capturing."""
        matmul = torch.backends.cuda.matmul
        with _CAPTURING, torch.inference_mode(), real_float32():
            before = {name: getattr(matmul, name) for name in _LOOSE_SUMS}
            try:
                for name in _LOOSE_SUMS:
                    setattr(matmul, name, False)
                yield
            finally:
                for name, value in before.items():
                    setattr(matmul, name, value)


def _load_kernels() -> Any:
    try:
        return importlib.import_module("pys2s._cuda")
    except ModuleNotFoundError as error:
        raise DeviceError(
            "this pys2s was built without CUDA: put nvcc on PATH and reinstall with PYS2S_CUDA=1"
        ) from error


class Recorder:
    """A private stream, and the graphs captured on it.

    Torch's own streams come from a shared pool. Destroying a graph frees the cuBLAS workspace of
    its stream and is unsafe during any capture, so graphs go together, when the stream is reused.
    """

    stream: int

    def __init__(self, gpu: Gpu) -> None:
        retired = _RETIRED[gpu.index]
        with _CAPTURING:
            self.stream, graphs = (
                retired.pop() if retired else (gpu.kernels.new_stream(gpu.index), [])
            )
            graphs.clear()
        self._gpu, self._graphs = gpu, graphs
        weakref.finalize(self, retired.append, (self.stream, graphs))

    def capture(self, launch: Callable[[], object]) -> int:
        """Returns the handle of a CUDA graph of what `launch` queues. Nothing of it runs yet."""
        device = self._gpu.device
        stream = torch.cuda.ExternalStream(self.stream, device)
        with self._gpu.full_precision(), torch.cuda.device(device), torch.cuda.stream(stream):
            # cuBLAS makes its handle and workspace at a thread's first product on a stream.
            warm_up = torch.ones(8, 8, device=device)
            torch.mm(warm_up, warm_up)
            graph = _new_graph(self._gpu.index)
            self._graphs.append(graph)
            with _without_collection():
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    launch()
                finally:
                    graph.capture_end()
        return graph.raw_cuda_graph_exec()


def _new_graph(device: int) -> torch.cuda.CUDAGraph:
    """Makes a graph that may be captured in inference mode without harm to other graphs.

    Before torch 2.13, the first graph on a device creates two tensors for the random generator, and
    every later capture writes to them. Created in inference mode, they would make each capture
    outside that mode fail. `make gpu-check` runs on whichever torch a GPU's machine has.
    """
    graph = torch.cuda.CUDAGraph()
    if torch.__version__ < "2.13":
        with torch.inference_mode(False):
            graph.register_generator_state(torch.cuda.default_generators[device])
    return graph


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pauses garbage collection, since a destructor that waits for the GPU spoils a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
