"""A program's own settings of torch must not change our results, and we must leave them alone."""

import contextlib
import dataclasses
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from pys2s import Tokenizer, Translator
from pys2s.devices import gpu
from pys2s.model.config import AudioConfig
from pys2s.model.presets import memory_config
from pys2s.nn import Seq2Seq
from pys2s.nn.speech_encoder import SpeechEncoder
from tests import emulator, handwritten, models
from tests.conftest import ON_GPU

IDS = {"bos_id": 1, "eos_id": 2}


@pytest.fixture
def tf32(monkeypatch):
    """Turns TF32 on, and lists cuDNN's setting at each call of a recurrent layer or encoder."""
    seen, setting = [], torch.backends.cudnn.rnn
    monkeypatch.setattr(setting, "fp32_precision", "tf32")

    def note(module, *_):
        if isinstance(module, torch.nn.RNNBase | SpeechEncoder):
            seen.append(setting.fp32_precision)

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen
    assert setting.fp32_precision == "tf32"


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_from_modules_checks_in_real_float32(tf32, device):
    model = handwritten.PlainLstm().eval().to(device)
    with torch.autocast(device, torch.bfloat16):
        Seq2Seq.from_modules(**model.roles(), **IDS, check=model)
    assert set(tf32) == {"ieee"}


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_speech_is_encoded_in_real_float32(tf32, device):
    pytest.importorskip("soundfile")
    from pys2s import Transcriber

    config = memory_config(6, 8, 8, 64, attends=True)
    config = dataclasses.replace(config, audio=AudioConfig(4000, 32, 1, 0.5))
    module = Seq2Seq(config, None, Tokenizer("whitespace", [*"?_<>ab"]))
    frames = [torch.randn(90, 40).numpy()]
    (expected,) = Transcriber(module, "cpu", "float32").decode(frames)
    with torch.autocast(device, torch.bfloat16):
        (found,) = Transcriber(module, device, "float32").decode(frames)
    assert found.score == pytest.approx(expected.score, abs=1e-4) and set(tf32) == {"ieee"}


def test_torchs_default_device_is_not_used(target):
    """On a machine without a GPU, `meta` stands for a default device that is not ours."""
    module, sources, memory = models.preset("conditional"), models.sentences(3), np.ones((2, 3, 48))
    plain = handwritten.PlainLstm().eval()

    def work():
        translator = target.translator(module)
        adopted = Seq2Seq.from_modules(**plain.roles(), **IDS, check=plain)
        return translator.translate_batch(sources), translator.decode(memory), adopted.config

    expected = work()
    with torch.device("cuda" if target.name == "cuda" else "meta"):
        assert work() == expected


def test_the_random_generator_is_registered_outside_inference_mode(monkeypatch):
    modes = []

    class Graph:
        def register_generator_state(self, generator):
            modes.append(torch.is_inference_mode_enabled())

    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.10.0"))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "default_generators", [None])
    with torch.inference_mode():
        gpu._new_graph(0)
    assert modes == [False]


@pytest.mark.parametrize("device", [ON_GPU])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_the_caller_can_capture_graphs_after_ours(device, mode):
    translator = Translator(device=device)
    with mode():
        translator.translate("Bonjour.")
    graph, x = torch.cuda.CUDAGraph(), torch.zeros(4, device=device)
    with torch.cuda.graph(graph):
        x += 1 + 0 * torch.rand(4, device=device)
    graph.replay()
    assert x.tolist() == [1] * 4


def test_a_launch_leaves_a_new_thread_without_a_context():
    kernels, records, found = emulator.emulated_kernels(), emulator.records(), []
    thread = threading.Thread(
        target=lambda: (kernels.probe(3), found.append(records.thread_has_context()))
    )
    thread.start()
    thread.join()
    assert found == [False] and records.has_context(3) and not records.has_context(0)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_using_the_second_gpu_makes_no_context_on_the_first():
    program = """
import pys2s, torch
pys2s.Translator(device="cuda:1").translate(["Bonjour."] * 9, max_batch_size=2)
print(torch._C._cuda_hasPrimaryContext(0))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
