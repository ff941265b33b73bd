"""A Transformer's matmuls on one core, beside its measured peak and its memory's bandwidth.

Each matmul takes turns among enough copies of its weights that they come from memory, as they do in
a real model.
"""

import ctypes
import functools

import numpy as np

from benchmarks.common import markdown
from benchmarks.cpu_kernels import peak_library, peaks, random, seconds
from pys2s import _native
from pys2s.devices.backend import Count
from pys2s.devices.cpu import CpuBackend
from pys2s.devices.hardware import instruction_set

# (inputs, outputs), for a model 512 wide.
SHAPES = [(512, 512), (512, 1536), (512, 2048), (2048, 512), (512, 32_128)]
ROWS = (4, 192)
STREAMED_WEIGHTS = 64 << 20


def transformer_peaks(isa: str) -> dict[str, float]:
    """Returns each compute type's operations a second, on AMX where that is used."""
    limits = peaks(isa)
    if isa == "amx":
        spin = peak_library(isa).spin_tiles
        spin.restype, spin.argtypes = ctypes.c_double, (ctypes.c_long,)
        run = functools.partial(spin, 10**5)
        limits["int8"] = run() / seconds(run)
        limits["default"] = limits["int8"] / 3  # the products of bytes in one of int16
    return limits


def bandwidth() -> float:
    """Returns the bytes a second at which numpy reads a large array."""
    array = np.ones(STREAMED_WEIGHTS, np.int32)
    return array.nbytes / seconds(array.max)


def main() -> None:
    isa = instruction_set()
    limits = transformer_peaks(isa)
    table = [["inputs × outputs", "type", "4 rows, GB/s", "192 rows, GOP/s", "of peak"]]
    for name, peak in limits.items():
        backend = CpuBackend(name, 1)
        for inputs, outputs in SHAPES:
            weight = random(backend, outputs, inputs)
            copies = [
                backend.pack(weight, normalized=True, of_transformer=True)
                for _ in range(STREAMED_WEIGHTS // weight.size)
            ]
            times = []
            for rows in ROWS:
                x, out = random(backend, rows, inputs), backend.zeros((rows, outputs))
                count = Count("rows", np.array([rows], np.int32))
                ops = [backend.linear(count, out, x, each) for each in copies]
                times.append(seconds(functools.partial(_native.Runner(isa).run, ops)) / len(ops))
            read = weight.size * backend.weight_size / times[0]
            rate = 2 * ROWS[1] * weight.size / times[1]
            cells = [f"{read / 1e9:.1f}", f"{rate / 1e9:,.0f}", f"{rate / peak:.0%}"]
            table.append([f"{inputs:,} × {outputs:,}", name, *cells])
    rates = ", ".join(f"{name} {peak / 1e9:,.0f}" for name, peak in limits.items())
    print(f"{isa} peaks in GOP/s: {rates}. numpy reads {bandwidth() / 1e9:.1f} GB/s.\n")
    print(markdown(table))


if __name__ == "__main__":
    main()
