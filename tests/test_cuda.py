"""What is particular to the CUDA back end. Its kernels and search are tested with the others'."""

import concurrent.futures
import subprocess
import sys

import pytest
import torch

from pys2s import DeviceError, InputError, Translator
from pys2s.devices import cuda_graphs, gpu
from pys2s.devices.cuda import CudaBackend
from pys2s.engine import engine
from pys2s.speed.samples import french_sentences
from tests import models
from tests.conftest import ON_GPU
from tests.rig import Rig

on_gpu = pytest.mark.parametrize("device", [ON_GPU])


def ids_of(translations):
    return [translation.hypotheses[0].ids for translation in translations]


def test_the_bundled_model_agrees_with_the_cpu_engine(cuda):
    lines = french_sentences(6 if cuda.name == "emulator" else 300)
    expected = Translator(compute_type="float32").translate(lines)
    results = cuda.translator(None).translate(lines, max_batch_size=len(lines) // 3)
    assert [result.text for result in results] == [result.text for result in expected]
    assert [result.score for result in results] == pytest.approx(
        [r.score for r in expected], abs=1e-4
    )


@pytest.mark.parametrize("name", models.PRESETS)
@pytest.mark.parametrize(("compute_type", "tolerance"), [("float16", 0.02), ("bfloat16", 0.15)])
def test_half_precision_finds_hypotheses_as_good(cuda, name, compute_type, tolerance):
    module, sources = models.preset(name), models.sentences(4)
    results = cuda.translator(module, compute_type).translate_batch(sources, max_decoding_length=6)
    exact = Translator(module, compute_type="float32").score(sources, ids_of(results))
    assert [result.score for result in results] == pytest.approx(
        [h.score for h in exact], abs=tolerance
    )


@pytest.mark.parametrize("inputs", [33, 256])
def test_default_splits_large_products_and_keeps_16_bits(cuda, monkeypatch, inputs):
    monkeypatch.setattr("pys2s.devices.cuda._SMALLEST_SPLIT", 0)
    rig = Rig(cuda, "default")
    (x, values), weight, out = rig.random(20, inputs), torch.randn(50, inputs), rig.poisoned(20, 50)
    rig.run([rig.backend.linear(rig.count(20), out, x, rig.backend.pack(weight.numpy()))], rows=20)
    error = (rig.fetch(out) - values.double() @ weight.double().T).std() / inputs**0.5
    assert 1e-6 < error < 1e-5


def test_finished_sentences_stop_costing_work(cuda, monkeypatch):
    rows, linear = set(), CudaBackend._launch
    monkeypatch.setattr(
        CudaBackend,
        "_launch",
        lambda self, op, bounds, *rest: (rows.add(bounds.rows), linear(self, op, bounds, *rest)),
    )
    translator = cuda.translator(models.bigram([[models.IMPOSSIBLE, 0, 1]] * 3, [0, 0, 1]))
    results = translator.translate_batch([[1]] * 7 + [[1] * 5], beam_size=2)
    assert [len(ids) for ids in ids_of(results)] == [13] * 7 + [25]
    assert rows == {8, 16, 2}


def test_out_of_memory_halves_the_batch(cuda, monkeypatch):
    class Cramped(engine.Workspace):
        def __init__(self, *arguments):
            if arguments[-1].sentences > most:
                raise torch.OutOfMemoryError
            super().__init__(*arguments)

    module, sources, most = models.preset("luong"), models.sentences(7), 2
    expected = Translator(module).translate_batch(sources)
    monkeypatch.setattr(engine, "Workspace", Cramped)
    assert ids_of(cuda.translator(module).translate_batch(sources)) == ids_of(expected)
    most = 0
    with pytest.raises(DeviceError, match="out of memory on a single sentence"):
        cuda.translator(module).translate_batch(sources)


def test_the_number_of_graphs_is_bounded(cuda, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_MOST_FIRST_GRAPHS", 2)
    module, sources = models.preset("luong"), [[5] * length for length in (1, 2, 3, 1, 4, 2)]
    translator = cuda.translator(module)
    assert [ids_of(translator.translate_batch([s]))[0] for s in sources] == ids_of(
        Translator(module).translate_batch(sources)
    )
    assert len(translator.engine._process.idle[0][0]._program._first_graphs) <= 2


def test_threads_share_a_translator(cuda):
    module = models.preset("bahdanau")
    jobs = [
        models.sentences(1 + seed % 4, seed=seed)
        for seed in range(8 if cuda.name == "emulator" else 64)
    ]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(cuda.translator(module).translate_batch, jobs))
    assert list(map(ids_of, results)) == [
        ids_of(Translator(module).translate_batch(job)) for job in jobs
    ]


def test_int8_is_refused():
    with pytest.raises(InputError, match="compute_type on cuda"):
        Translator(device="cuda", compute_type="int8")


def test_a_build_without_cuda_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "pys2s._cuda", None)
    with pytest.raises(DeviceError, match="built without CUDA.*PYS2S_CUDA=1"):
        Translator(device="cuda")


@pytest.mark.parametrize(
    ("torch_has_cuda", "message"), [(False, "CUDA build of torch"), (True, "no GPU was found")]
)
def test_a_missing_gpu_is_an_error(monkeypatch, torch_has_cuda, message):
    monkeypatch.setattr(gpu, "_load_kernels", lambda: None)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: torch_has_cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DeviceError, match=message):
        Translator(device="cuda")


@on_gpu
def test_a_device_index_is_checked_and_used(device):
    with pytest.raises(DeviceError, match="there is no cuda:99"):
        Translator(device="cuda:99")
    last = Translator(device=f"cuda:{torch.cuda.device_count() - 1}")
    assert last.translate("Bonjour.").text == Translator().translate("Bonjour.").text
    assert torch.cuda.current_device() == 0


@on_gpu
@pytest.mark.parametrize("setting", [("fp32_precision", "tf32"), ("allow_tf32", True)])
def test_a_callers_precision_settings_are_ignored_and_kept(device, monkeypatch, setting):
    monkeypatch.setattr(torch.backends.cuda.matmul, *setting)
    lines = french_sentences(40)
    with torch.autocast("cuda"), torch.inference_mode():
        scores = [result.score for result in Translator(None, device, "float32").translate(lines)]
    assert scores == pytest.approx(
        [r.score for r in Translator(compute_type="float32").translate(lines)], abs=2e-5
    )
    assert getattr(torch.backends.cuda.matmul, setting[0]) == setting[1]


@on_gpu
def test_a_memory_made_on_the_callers_stream(device):
    module = models.preset("conditional")
    translator, memory = Translator(module, device), torch.randn(9, 6, 48)
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros(9, 6, 48, device=device)
        ready = memory.to(device)
        torch.cuda._sleep(200_000_000)
        results = translator.decode(late.copy_(ready), max_batch_size=4)
    assert ids_of(results) == ids_of(Translator(module).decode(memory))


@on_gpu
def test_more_logits_than_32_bits_can_index(device):
    module = models.preset("luong", vocab_size=50_257)
    sources = models.sentences(10, 50_257) * 900
    results = Translator(module, device).translate_batch(
        sources, max_decoding_length=3, max_batch_size=9000
    )
    assert (
        ids_of(results)
        == ids_of(
            Translator(module, compute_type="float32").translate_batch(
                sources[:10], max_decoding_length=3
            )
        )
        * 900
    )


@on_gpu
def test_really_running_out_of_memory(device):
    module, sources = models.preset("luong", vocab_size=50_257), models.sentences(8, 50_257) * 256
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + 600e6) / torch.cuda.mem_get_info()[1]
    )
    try:
        results = Translator(module, device).translate_batch(
            sources, max_decoding_length=3, max_batch_size=2048
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert ids_of(results) == ids_of(results[:8]) * 256


@on_gpu
def test_cuda_after_fork_is_an_error(device):
    program = """
import os, pys2s
translator = pys2s.Translator(device="cuda")
translator.translate("Bonjour.")
if not os.fork():
    try:
        translator.translate("Bonjour.")
    except pys2s.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert "after fork" in subprocess.check_output(
        [sys.executable, "-c", program], text=True, timeout=100
    )
