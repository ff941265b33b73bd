"""The CUDA kernels beside the GPU's measured memory bandwidth, and our encoder beside cuDNN."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.common import markdown
from benchmarks.models import LARGE_VOCABULARY, large_model
from pys2s import _native
from pys2s.decoding.search_input import BatchShape, Rules
from pys2s.devices import cuda_graphs
from pys2s.devices.cuda import CudaBackend
from pys2s.devices.cuda_graphs import LaunchSizes
from pys2s.devices.gpu import Gpu
from pys2s.engine.plan import ModelFacts, Plan, describe
from pys2s.engine.request import Mode
from pys2s.engine.weights import DeviceWeights
from pys2s.engine.workspace import Workspace
from pys2s.graph.ops import Scan
from pys2s.model.ensemble import Ensemble
from pys2s.model.folder import Model

SENTENCES, BEAM, HIDDEN, LENGTH = 512, 5, 1024, 24
ROWS = SENTENCES * BEAM


def seconds(gpu: Gpu, launch: Callable[[], object], repeats: int = 10) -> float:
    """The median time of `launch` inside a CUDA graph, so that no host time is counted."""
    launch()
    torch.cuda.synchronize()
    graph, times = torch.cuda.CUDAGraph(), []
    with gpu.full_precision(), torch.cuda.graph(graph):
        for _ in range(repeats):
            launch()
    for _ in range(9):
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        began.record()
        graph.replay()
        ended.record()
        ended.synchronize()
        times.append(began.elapsed_time(ended) / 1000 / repeats)
    return sorted(times)[len(times) // 2]


def run(steps: list[Any], sentences: int, rows: int) -> None:
    bounds = LaunchSizes(
        torch.cuda.current_stream().cuda_stream, sentences, rows, sentences * LENGTH, LENGTH
    )
    cuda_graphs.launch(steps, bounds)


def loaded_workspace(backend: CudaBackend, model: Model, sentences: int) -> Workspace:
    models = Ensemble((model,))
    workspace = Workspace(
        Plan(ModelFacts.of(models), describe(models), backend),
        backend,
        DeviceWeights(backend),
        Mode(Rules((3,), beam_size=BEAM, patience=BEAM), first_token=2),
        BatchShape(sentences, sentences * LENGTH, LENGTH, sentences * 8, 0, 8),
    )
    sources = torch.randint(4, 1000, (sentences, LENGTH)).tolist()
    workspace.search.batch.load(sources, [8] * sentences)
    return workspace


def encoder_ops(workspace: Workspace) -> list[Any]:
    """Returns the ops from the start of a batch to the encoder's last layer."""
    labels, ops = zip(*workspace.ops.once_a_batch, strict=True)
    last = max(i for i, label in enumerate(labels) if isinstance(label, Scan))
    return list(ops[: last + 1])


def kernel_rows(backend: CudaBackend, model: Model) -> list[list[str]]:
    gpu = backend.gpu
    search = loaded_workspace(backend, model, SENTENCES).search
    source = torch.randn(1 << 28, device="cuda")
    copy = functools.partial(torch.neg, source, out=torch.empty_like(source))
    bandwidth = max(
        2 * source.nbytes / seconds(gpu, copy), source.nbytes / seconds(gpu, source.sum)
    )

    def random(*shape: int, float32: bool = False) -> torch.Tensor:
        return backend.zeros(shape, float32).normal_()

    logits, bias = (
        3 * random(ROWS, LARGE_VOCABULARY, float32=True),
        random(LARGE_VOCABULARY, float32=True),
    )
    bias[model.config.eos_id] = -100
    tiles = random(logits.numel() // _native.LOGIT_TILE * 2, float32=True)
    rows = search.hypotheses[1]
    start = backend.kernel(search.sentences, _native.start(search.batch))
    first, select = (
        backend.kernel(rows.live, _native.select(search.batch, p, logits, bias, tiles))
        for p in (0, 1)
    )
    gates, product, h, new_h = (
        random(ROWS, 3 * HIDDEN),
        random(ROWS, 3 * HIDDEN),
        random(ROWS, HIDDEN),
        random(ROWS, HIDDEN),
    )
    keys, values = random(SENTENCES * LENGTH, HIDDEN), random(SENTENCES * LENGTH, HIDDEN)
    cell = _native.cell(
        rows.live.value, "gru", new_h, None, [gates], [(product, rows.parent)], (h, rows.parent)
    )
    cases = {
        "top-k and beam update, 2,560 × 32,000": (select, logits.nbytes),
        "GRU step": (
            backend.kernel(rows.live, cell),
            gates.nbytes + h.nbytes + (product.nbytes + h.nbytes) // BEAM,
        ),
    }
    for score in ("dot", "additive"):
        op = _native.attend(
            search.batch, 1, score, new_h, values, [h], keys, random(HIDDEN, float32=True)
        )
        cases[f"{score} attention"] = (
            backend.kernel(rows.live, op),
            2 * keys.nbytes + 2 * h.nbytes,
        )
    # A Transformer's heads are 64 wide.
    heads = backend.cache(HIDDEN // 64, 64, 0, 0)
    inputs = {"query": [h], "keys": [keys], "values": [values], "scale": 1 / 8}
    cases["multi-head cross-attention"] = (
        backend.multi_head(rows.live, search.batch, 1, heads, kind="cross", out=new_h, **inputs),
        2 * keys.nbytes + 2 * h.nbytes,
    )

    table = [["kernel", "µs", "GB/s", f"of the best streaming rate, {bandwidth / 1e9:,.0f} GB/s"]]
    for name, (step, size) in cases.items():
        run([start, first], SENTENCES, SENTENCES)
        time = seconds(gpu, functools.partial(run, [step], SENTENCES, ROWS))
        table.append(
            [
                name,
                f"{time * 1e6:.1f}",
                f"{size / time / 1e9:,.0f}",
                f"{size / time / bandwidth:.0%}",
            ]
        )
    return table


@torch.inference_mode()
def encoder_rows(backend: CudaBackend) -> list[list[str]]:
    table = [["encoder: hidden size", "sentences", "cuDNN, µs", "pys2s, µs"]]
    for hidden in (256, HIDDEN):
        module = large_model(hidden)
        model, encoder = module.to_model(), module.encoder.to("cuda", torch.float16)
        for sentences in (1, SENTENCES):
            workspace = loaded_workspace(backend, model, sentences)
            ours = functools.partial(run, encoder_ops(workspace), sentences, sentences)
            theirs = functools.partial(
                encoder.rnn,
                encoder.embedding(torch.randint(1000, (sentences, LENGTH), device="cuda")),
            )
            times = [f"{seconds(backend.gpu, launch, 3) * 1e6:.0f}" for launch in (theirs, ours)]
            table.append([str(hidden), str(sentences), *times])
    return table


def main() -> None:
    backend = CudaBackend("float16", Gpu(None))
    print(f"### Kernels in {backend.description}\n")
    print(markdown(kernel_rows(backend, large_model(64).to_model())))
    print(markdown(encoder_rows(backend)), flush=True)


if __name__ == "__main__":
    main()
