from pathlib import Path

import pytest
import torch

from pys2s import Translator, _native
from pys2s.engine import gpu
from tests.emulator import EmulatedGpu

SHARED = Path(__file__).resolve().parents[2] / "shared"
INSTRUCTION_SETS = _native.instruction_sets()
ON_GPU = pytest.param(
    "cuda",
    marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")],
)

torch.set_num_threads(1)
# The oracle must be exact on a GPU too.
torch.backends.cudnn.allow_tf32 = False


class Target:
    """An instruction set, the emulator or a GPU."""

    def __init__(self, name, monkeypatch):
        self.name = name
        self.device = "cpu" if name in INSTRUCTION_SETS else "cuda"
        if self.device == "cpu":
            monkeypatch.setenv("PYS2S_ISA", name)
        if name == "emulator":
            monkeypatch.setattr(gpu, "Gpu", EmulatedGpu)

    def translator(self, model, compute_type="float32", threads=1):
        return Translator(model, self.device, compute_type, threads)


@pytest.fixture(params=[*INSTRUCTION_SETS, "emulator", ON_GPU])
def target(request, monkeypatch):
    return Target(request.param, monkeypatch)


@pytest.fixture(params=INSTRUCTION_SETS)
def cpu(request, monkeypatch):
    return Target(request.param, monkeypatch)


@pytest.fixture(params=["emulator", ON_GPU])
def cuda(request, monkeypatch):
    return Target(request.param, monkeypatch)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
