"""The CPU kernels on one core, beside its measured peak and the same work in PyTorch."""

import argparse
import ctypes
import functools
import os
import platform
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import native_build
from benchmarks.common import best_seconds, markdown
from pys2s import _native
from pys2s.decoding.search_input import BatchShape, Rules
from pys2s.devices.backend import Count, Head
from pys2s.devices.cpu import CpuBackend
from pys2s.devices.hardware import instruction_set
from pys2s.engine.request import Mode
from pys2s.engine.search_buffers import SearchBuffers

SENTENCES, BEAM, HIDDEN, LENGTH, VOCABULARY = 32, 5, 256, 16, 6000
ROWS = SENTENCES * BEAM

# A name, its op, the operations in its products, and the same work in PyTorch.
Case = tuple[str, _native.Op, int, Callable[[], object]]


def seconds(work: Callable[[], object]) -> float:
    number = max(1, int(0.02 / timeit.timeit(work, number=1)))
    return min(timeit.repeat(work, number=number, repeat=7)) / number


def peak_library(isa: str) -> ctypes.CDLL:
    """Builds and loads peak.cpp for an instruction set."""
    flags = "avx512" if isa == "amx" else isa
    unit = native_build.isa_unit(Path(__file__).with_name("peak.cpp"), flags, platform.machine())
    folder = Path("build/peak")
    return ctypes.CDLL(
        str(native_build.build([unit], native_build.host_linker(), folder, "peak.so"))
    )


def peaks(isa: str) -> dict[str, float]:
    """Returns the operations a second of the vector units, for each compute type."""
    spin = peak_library(isa).spin
    spin.restype, spin.argtypes = ctypes.c_double, (ctypes.c_long, ctypes.c_int)
    formats = {"float32": 1, "default": 2, "int8": 4}
    if not _native.has_fast_int16(isa):
        del formats["default"]
    runs = {name: functools.partial(spin, 10**6, per_lane) for name, per_lane in formats.items()}
    # On a shared machine, a slow spell may last seconds, and would make every share look too high.
    times = best_seconds(list(runs.values()), rounds=1000)
    return {name: run() / time for (name, run), time in zip(runs.items(), times, strict=True)}


def random(backend: CpuBackend, *shape: int) -> Any:
    return backend.constant(np.random.default_rng(0).uniform(-1, 1, shape))


def products(backend: CpuBackend) -> Iterator[Case]:
    for rows, inputs, outputs in [
        (5, 256, 768),
        (ROWS, 256, 768),
        (5, 256, 6000),
        (60, 256, 6000),
        (60, 512, 32_000),
    ]:
        x, weight, out = (
            random(backend, rows, inputs),
            random(backend, outputs, inputs),
            random(backend, rows, outputs),
        )
        op = backend.linear(Count("rows", np.array([rows], np.int32)), out, x, backend.pack(weight))
        theirs = functools.partial(
            torch.nn.functional.linear, torch.tensor(x), torch.tensor(weight)
        )
        yield f"product, {rows} × {inputs} × {outputs:,}", op, 2 * rows * inputs * outputs, theirs


def step_kernels(backend: CpuBackend) -> Iterator[Case]:
    search = SearchBuffers(
        VOCABULARY,
        VOCABULARY,
        backend,
        Mode(Rules((3,), beam_size=BEAM, patience=BEAM), first_token=2),
        BatchShape(SENTENCES, SENTENCES * LENGTH, LENGTH, SENTENCES * 8, 0, 8),
    )
    search.batch.load([[4] * LENGTH] * SENTENCES, [8] * SENTENCES)
    h, out, gates = (
        random(backend, ROWS, HIDDEN),
        random(backend, ROWS, HIDDEN),
        random(backend, ROWS, 3 * HIDDEN),
    )
    weight, keys = (
        random(backend, VOCABULARY, HIDDEN) * 0.3,
        random(backend, SENTENCES * LENGTH, HIDDEN),
    )
    packed = backend.pack_output(weight, np.zeros(VOCABULARY), backend.screens(VOCABULARY))
    (first,), (output,) = backend.output(search.batch, [], [Head([h, h], packed)])
    _native.Runner(backend.isa).run([_native.start(search.batch), first])
    rows, state, table, both = (
        search.hypotheses[1],
        torch.tensor(h),
        torch.tensor(weight),
        torch.tensor(gates),
    )
    yield (
        f"output layer to beam update, {ROWS} × {HIDDEN} × {VOCABULARY:,}",
        output,
        2 * ROWS * weight.size,
        lambda: (state @ table.T).log_softmax(1).view(SENTENCES, -1).topk(2 * BEAM),
    )
    if not backend.description.startswith("float32"):
        return

    def gru() -> torch.Tensor:
        r, z, n = both.chunk(3, 1)
        return torch.lerp((n + (r + r).sigmoid() * n).tanh(), state, (z + z).sigmoid())

    memory = torch.tensor(keys).view(SENTENCES, LENGTH, HIDDEN)

    def attend() -> torch.Tensor:
        return ((state.view(SENTENCES, BEAM, 1, -1) + memory[:, None]).tanh() @ state[0]).softmax(
            -1
        ) @ memory

    cell = _native.cell(
        rows.live.value, "gru", out, None, [gates], [(gates, rows.parent)], (h, rows.parent)
    )
    yield f"GRU gates, {ROWS} × {HIDDEN}", cell, 0, gru
    yield (
        f"additive attention, {ROWS} × {LENGTH} × {HIDDEN}",
        _native.attend(search.batch, 1, "additive", out, keys, [h], keys, h[0]),
        0,
        attend,
    )


def products_share(lines: Path) -> float:
    """Of all the time of the command, start-up included, by Linux's `perf`."""
    command = [sys.executable, "-m", "pys2s", "translate", "-q", "-i", lines, "-o", os.devnull]
    command += ["--compute-type", "float32", "--threads", "1"]
    with tempfile.NamedTemporaryFile() as samples:
        subprocess.run(["perf", "record", "-q", "-o", samples.name, *command], check=True)  # type: ignore[list-item]
        symbols = subprocess.check_output(["perf", "script", "-F", "ip,sym", "-i", samples.name])
    return symbols.count(b"multiply_tile") / symbols.count(b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", type=Path, help="French lines, to find the products' share")
    lines = parser.parse_args().profile
    torch.set_num_threads(1)
    isa = instruction_set()
    limits = peaks(isa)
    table = [["kernel", "type", "µs", "of peak", "PyTorch float32, µs"]]
    for name, peak in limits.items():
        backend = CpuBackend(name, 1)
        # In `default`, the output layer is int8's.
        for cases in (products, step_kernels)[: 1 if name == "default" else 2]:
            for label, op, operations, theirs in cases(backend):
                ours = seconds(functools.partial(_native.Runner(isa).run, [op], None, 20)) / 20
                share = f"{operations / ours / peak:.0%}" if operations else ""
                table.append(
                    [
                        label,
                        name.replace("default", "int16"),
                        f"{ours * 1e6:,.1f}",
                        share,
                        f"{seconds(theirs) * 1e6:,.0f}",
                    ]
                )
    rates = ", ".join(f"{peak / 1e9:.0f}" for peak in limits.values())
    print(f"{isa} peaks, in the table's order: {rates} GOP/s\n")
    print(markdown(table))
    if lines:
        print(f"products take {products_share(lines):.0%} of decoding in float32")


if __name__ == "__main__":
    main()
