"""Chooses a back end."""

import re

from pys2s.devices.backend import Backend
from pys2s.devices.cpu import CpuBackend
from pys2s.errors import InputError
from pys2s.extras import require_torch

COMPUTE_TYPES = {
    "cpu": ("default", "float32", "int8"),
    "cuda": ("default", "float32", "float16", "bfloat16"),
}


def open_backends(devices: str, compute_type: str, threads: int) -> list[Backend]:
    """Opens one device, or several GPUs with commas between them."""
    names = [name.strip() for name in devices.split(",")]
    if len(names) > 1 and ("cpu" in names or len(set(names)) < len(names)):
        raise InputError(f"a list of devices must name different GPUs, not {devices!r}")
    return [open_backend(name, compute_type, threads) for name in names]


def backend_type(kind: str) -> type[Backend]:
    """Returns the back end of `cpu` or of `cuda`, without opening a device."""
    if kind == "cpu":
        return CpuBackend
    require_torch()
    from pys2s.devices.cuda import CudaBackend

    return CudaBackend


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
    require_torch()
    from pys2s.devices.cuda import CudaBackend
    from pys2s.devices.gpu import Gpu

    return CudaBackend(compute_type, Gpu(int(match[1]) if match[1] else None))
