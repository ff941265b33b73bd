"""Compiles the extension modules with ninja. Used by setup.py, and by the tests' cross builds."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ninja
import pybind11

SOURCES = Path(__file__).resolve().parent / "csrc"

INSTRUCTION_SETS = {
    "x86_64": {
        "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni", "-mfma"],
        "avx2": ["-mavx2", "-mfma"],
    },
    "aarch64": {"neon": ["-march=armv8.2-a+dotprod"]},
    "arm64": {"neon": ["-march=armv8.2-a+dotprod"]},
}
OLDEST_GPU = 75


@dataclass(frozen=True)
class Unit:
    """One object file: its name, its source and the compiler command."""

    name: str
    source: Path
    command: Sequence[str]


def host_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "c++"))


def cxx_unit(source: Path, *flags: str, name: str = "") -> Unit:
    """Returns the unit for a C++ file, with the common flags and then these."""
    # Without contraction, a result does not depend on what the optimiser chose to fuse.
    common = ["-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-Wall"]
    extra = shlex.split(os.environ.get("CXXFLAGS", ""))
    command = [*host_compiler(), *common, f"-I{SOURCES}", *flags, *extra]
    return Unit(name or f"{source.parent.name}_{source.stem}", source, command)


def binding_unit(name: str, *included: Path) -> Unit:
    """Returns the unit for a module in csrc/bindings, with other files compiled as part of it."""
    headers = [pybind11.get_include(), sysconfig.get_path("include")]
    flags = [f"-isystem{path}" for path in headers]
    flags += [word for path in included for word in ("-include", str(path))]
    return cxx_unit(SOURCES / "bindings" / f"{name}.cpp", *flags)


def isa_unit(source: Path, isa: str, machine: str) -> Unit:
    """Returns the unit that compiles `source` for one instruction set."""
    flags = INSTRUCTION_SETS.get(machine, {}).get(isa, [])
    # Without errno to set, the square roots of a vector's lanes become one instruction.
    return cxx_unit(
        source,
        "-O3",
        "-fno-math-errno",
        *flags,
        f"-DPYS2S_ISA={isa}",
        f"-DPYS2S_{isa.upper()}",
        name=isa,
    )


def native_units(machine: str = platform.machine()) -> list[Unit]:
    """Returns the units of the CPU extension, `_native`."""
    # pybind11 takes longer to compile than most of these files do, so they share one unit.
    parts = [path for path in SOURCES.glob("bindings/*.cpp") if not path.stem.endswith("_module")]
    units = [binding_unit("native_module", *sorted(parts))]
    for folder in ("cpu", "ngrams", "ctc", "phrases"):
        units += [cxx_unit(source, "-O3") for source in sorted(SOURCES.glob(f"{folder}/*.cpp"))]
    sets = [*INSTRUCTION_SETS.get(machine, {}), "baseline"]
    return units + [isa_unit(SOURCES / "cpu/isa/kernels.cpp", isa, machine) for isa in sets]


def find_nvcc() -> str | None:
    """Returns an nvcc that works with the host compiler, or None.

    PYS2S_CUDA=0 skips the search, and PYS2S_CUDA=1 makes a failure an error.
    """
    wanted = os.environ.get("PYS2S_CUDA")
    if wanted == "0":
        return None
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=f"{home}/bin")
    problem = "nvcc was not found"
    if nvcc:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "trial.cu").write_text("__global__ void trial() {}\n")
            command = [*_nvcc_command(nvcc), "-c", "trial.cu"]
            trial = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if trial.returncode == 0:
            return nvcc
        problem = trial.stderr
    if wanted == "1":
        raise RuntimeError(f"PYS2S_CUDA=1, but CUDA code cannot be compiled: {problem}")
    print(f"building without CUDA: {problem}", file=sys.stderr)
    return None


def _nvcc_command(nvcc: str) -> list[str]:
    # CXX may have a launcher before the compiler, and flags after it.
    compiler = [word for word in host_compiler() if not word.startswith("-")][-1]
    return [nvcc, "-ccbin", compiler, "-std=c++17"]


def gpu_architectures(nvcc: str) -> list[int]:
    """Returns the compute capabilities to compile for.

    They are PYS2S_CUDA_ARCHS, or else the oldest supported one of each major version, whose code
    also runs on that version's later GPUs.
    """
    if chosen := os.environ.get("PYS2S_CUDA_ARCHS"):
        return sorted(int(number) for number in chosen.split(","))
    listed = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    numbers = sorted(int(name[3:]) for name in listed if name[3:].isdigit())
    oldest_by_major: dict[int, int] = {}
    for number in numbers:
        if number >= OLDEST_GPU:
            oldest_by_major.setdefault(number // 10, number)
    return list(oldest_by_major.values())


def cuda_units(nvcc: str) -> list[Unit]:
    """Returns the units of the CUDA extension, `_cuda`."""
    architectures = gpu_architectures(nvcc)
    codes = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
    codes.append(f"-gencode=arch=compute_{architectures[-1]},code=compute_{architectures[-1]}")
    command = [
        *_nvcc_command(nvcc),
        "-O3",
        "--expt-relaxed-constexpr",
        "-ftz=true",
        "-lineinfo",
        f"-I{SOURCES}",
        *codes,
    ]
    command += [
        "-Xcompiler=-fPIC,-fvisibility=hidden",
        "-Xfatbin=-compress-all",
        "-Xptxas=-warn-spills",
    ]
    command += shlex.split(os.environ.get("NVCCFLAGS", ""))
    kernels = [
        Unit(f"cuda_{path.stem}", path, command) for path in sorted(SOURCES.glob("cuda/*.cu"))
    ]
    return [binding_unit("cuda_module"), *kernels]


def host_linker() -> list[str]:
    lookup = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    return [
        *host_compiler(),
        "-shared",
        "-pthread",
        *lookup,
        *shlex.split(os.environ.get("LDFLAGS", "")),
    ]


def cuda_linker(nvcc: str) -> list[str]:
    # The CUDA runtime is linked statically and kept private, so it cannot clash with torch's.
    return [*_nvcc_command(nvcc), "-shared", "--no-device-link", "-Xlinker=--exclude-libs=ALL"]


def build(units: Sequence[Unit], linker: Sequence[str], folder: Path, name: str) -> Path:
    """Brings `folder/name` up to date, and returns it."""
    lines = [
        "rule compile\n  command = $tool -MD -MF $out.d -c $source -o $out",
        "  depfile = $out.d\n  deps = gcc\n  description = $out",
        "rule link\n  command = $tool $in -o $out\n  description = $out",
    ]
    for unit in units:
        source = str(unit.source).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")
        lines.append(f"build {unit.name}.o: compile {source}")
        lines += [f"  tool = {_quote(unit.command)}", f"  source = {_quote([str(unit.source)])}"]
    objects = " ".join(f"{unit.name}.o" for unit in units)
    lines += [f"build {name}: link {objects}", f"  tool = {_quote(linker)}", ""]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text("\n".join(lines))
    program = shutil.which("ninja") or Path(ninja.BIN_DIR, "ninja")
    subprocess.run([program, "-C", folder], check=True)
    return folder / name


def _quote(command: Sequence[str]) -> str:
    return shlex.join(command).replace("$", "$$")
