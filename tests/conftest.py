import os
from pathlib import Path

import pytest
import torch

from pys2s import Translator, _native
from pys2s.devices import gpu, tensor_runners
from tests import foreign
from tests.emulator import EmulatedGpu

SHARED = Path(__file__).resolve().parents[2] / "shared"
INSTRUCTION_SETS = _native.instruction_sets()
# Only Transformers use AMX. For the other models, that instruction set is avx512.
CPUS = ["foreign"] if foreign.PYTHON else [name for name in INSTRUCTION_SETS if name != "amx"]
ON_GPU = pytest.param(
    "cuda",
    marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")],
)

# A very long one overflows a socket's timeout in transformers' own downloads.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
torch.set_num_threads(1)
# The oracle must be exact on a GPU too.
torch.backends.cudnn.allow_tf32 = False


class Target:
    """An instruction set, the emulator or a GPU."""

    def __init__(self, name, monkeypatch):
        self.name = name
        self.device = "cpu" if name in CPUS else "cuda"
        if name in INSTRUCTION_SETS:
            monkeypatch.setenv("PYS2S_ISA", name)
        if name == "emulator":
            monkeypatch.setattr(gpu, "Gpu", EmulatedGpu)
            monkeypatch.setattr(
                tensor_runners,
                "runner_for",
                lambda device: tensor_runners.CudaRunner(EmulatedGpu()),
            )
        elif name in INSTRUCTION_SETS:
            monkeypatch.setattr(
                tensor_runners, "runner_for", lambda device: tensor_runners.CpuRunner(name)
            )
        # Where a caller's own tensors go.
        self.tensors = "cuda" if name == "cuda" else "cpu"

    def translator(self, model, compute_type="float32", threads=1, **others):
        if self.name == "foreign":
            return foreign.ForeignTranslator(model, compute_type, threads)
        return Translator(model, self.device, compute_type, threads, **others)


def pytest_collection_modifyitems(items):
    """Drops the combinations that do not exist: the CPU stores only float32."""

    def exists(parameters):
        return parameters.get("target") not in CPUS or parameters.get("rig", "float32") == "float32"

    items[:] = [
        item for item in items if not hasattr(item, "callspec") or exists(item.callspec.params)
    ]


@pytest.fixture(params=[*CPUS, "emulator", ON_GPU])
def target(request, monkeypatch):
    return Target(request.param, monkeypatch)


@pytest.fixture(params=CPUS)
def cpu(request, monkeypatch):
    return Target(request.param, monkeypatch)


@pytest.fixture(params=["emulator", ON_GPU])
def cuda(request, monkeypatch):
    return Target(request.param, monkeypatch)


@pytest.fixture(params=[CPUS[0], ON_GPU])
def native(request, monkeypatch):
    return Target(request.param, monkeypatch)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    # Commands such as bench set this for the process, and two threads crawl on a busy machine.
    torch.set_num_threads(1)
