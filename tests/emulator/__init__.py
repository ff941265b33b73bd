"""Stands in for a GPU: the real .cu sources and CUDA back end, with torch's CPU products."""

import contextlib
import ctypes
import fcntl
import functools
import importlib.util
import math
import mmap
import traceback
from pathlib import Path

import torch

import native_build

HERE = Path(__file__).parent


@functools.cache
def emulated_kernels():
    flags = [
        f"-I{HERE}",
        "-U_FORTIFY_SOURCE",
        "-fno-strict-aliasing",
        "-Wno-unknown-pragmas",
        "-O1",
    ]
    flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-x", "c++"]
    sources = [*sorted(native_build.SOURCES.glob("cuda/*.cu")), *sorted(HERE.glob("*.cpp"))]
    units = [native_build.cxx_unit(source, *flags) for source in sources]
    units.append(native_build.binding_unit("cuda_module"))
    folder = HERE.parents[1] / "build" / "emulator"
    with Path(__file__).open() as lock:  # pytest's workers share the folder
        fcntl.flock(lock, fcntl.LOCK_EX)
        path = native_build.build(units, native_build.host_linker(), folder, "_cuda.so")
    spec = importlib.util.spec_from_file_location("_cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def records():
    """The functions of records.cpp."""
    library = ctypes.CDLL(emulated_kernels().__file__)
    for name in ("has_context", "thread_has_context", "was_launched"):
        getattr(library, name).restype = ctypes.c_bool
    return library


def guarded(shape, dtype):
    """A tensor that ends where an unreadable page begins."""
    size = math.prod(shape) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), dtype=torch.uint8)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + room), mmap.PAGESIZE, 0) == 0
    )
    return memory[room - size : room].view(dtype).view(shape)


class EmulatedRecorder:
    """Its graphs are callbacks that launch the ops again."""

    stream = 0

    def __init__(self):
        self._graphs = []

    def capture(self, launch):
        def replay():
            try:
                launch()
            except Exception:
                traceback.print_exc()
                return 1
            return 0

        self._graphs.append(ctypes.CFUNCTYPE(ctypes.c_int)(replay))
        return ctypes.cast(self._graphs[-1], ctypes.c_void_p).value


class EmulatedGpu:
    """The interface of `pys2s.devices.gpu.Gpu`."""

    index = -1
    device = torch.device("cpu")
    name = "the emulator"
    has_bfloat16 = True
    recorder = EmulatedRecorder
    empty = staticmethod(guarded)
    full_precision = staticmethod(contextlib.nullcontext)

    def __init__(self, index=None):
        self.kernels = emulated_kernels()
        self.kernels.probe(self.index)

    def check_process(self):
        pass

    def free_bytes(self):
        return 32 << 30

    def await_caller(self):
        pass

    def caller_stream(self):
        return 0

    def int_buffer(self, count, shared=False):
        # Whole 16-byte words, so that the buffer is aligned though it ends at the guard page.
        return guarded((-(-count // 4) * 4,), torch.int32)[:count]

    def multiply(self, x, weight, out):
        # In float32, the last bit would vary from run to run with torch's threads.
        out.copy_(x.double() @ weight.double())
