"""Chooses a back end."""

import math
import os
import re
from pathlib import Path

from pys2s.engine.backend import Backend
from pys2s.engine.cpu import CpuBackend
from pys2s.errors import InputError

COMPUTE_TYPES = {
    "cpu": ("default", "float32", "int8"),
    "cuda": ("default", "float32", "float16", "bfloat16"),
}


def available_cpus(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """The CPUs that this process may use, within its container's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quota, period = quota_file.read_text().split() if quota_file.exists() else ("max", "")
    return count if quota == "max" else min(count, math.ceil(int(quota) / int(period)))


def open_backend(device: str, compute_type: str, threads: int) -> Backend:
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", device)
    if not match:
        raise InputError(f"device must be cpu, cuda or cuda:N, not {device!r}")
    kind = device.partition(":")[0]
    if compute_type not in COMPUTE_TYPES[kind]:
        choices = ", ".join(COMPUTE_TYPES[kind])
        raise InputError(f"compute_type on {kind} must be one of {choices}, not {compute_type!r}")
    if kind == "cpu":
        return CpuBackend(compute_type, threads)
    # Only now, because importing torch takes over a second.
    from pys2s.engine.cuda import CudaBackend
    from pys2s.engine.gpu import Gpu

    return CudaBackend(compute_type, Gpu(int(match[1]) if match[1] else None))
