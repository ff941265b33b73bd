"""What this machine and this build can run."""

import importlib
import math
import os
from pathlib import Path
from typing import Any

from pys2s import _native
from pys2s.arguments import fits
from pys2s.errors import DeviceError, InputError

MAX_THREADS = 1024
_FIRST_PROCESS = os.getpid()
# Linux's flag for a process that was forked and has run no new program.
_FORKED_WITHOUT_EXEC = 0x40


def available_cpus(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """The CPUs that this process may use, within its container's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quota, period = quota_file.read_text().split() if quota_file.exists() else ("max", "")
    return count if quota == "max" else min(count, math.ceil(int(quota) / int(period)))


def thread_count(asked: int | None) -> int:
    if asked is not None and not (fits(asked, int) and 1 <= asked <= MAX_THREADS):
        raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {asked!r}")
    return int(asked or 0) or available_cpus()


def is_forked() -> bool:
    """Whether this process is a fork, even if it was made before pys2s was imported."""
    status = Path("/proc/self/stat")
    flags = int(status.read_bytes().rpartition(b")")[2].split()[6]) if status.exists() else 0
    return os.getpid() != _FIRST_PROCESS or bool(flags & _FORKED_WITHOUT_EXEC)


def instruction_set() -> str:
    supported = _native.instruction_sets()
    chosen = os.environ.get("PYS2S_ISA") or supported[0]
    if chosen not in supported:
        raise DeviceError(f"PYS2S_ISA is {chosen}, but this CPU runs {', '.join(supported)}")
    return chosen


def cuda_module() -> Any:
    try:
        return importlib.import_module("pys2s._cuda")
    except ModuleNotFoundError as error:
        raise DeviceError(
            "this pys2s was built without CUDA: put nvcc on PATH and reinstall with PYS2S_CUDA=1"
        ) from error


def probe_gpu(kernels: Any, index: int) -> None:
    try:
        kernels.probe(index)
    except RuntimeError as error:
        raise DeviceError(str(error)) from error
