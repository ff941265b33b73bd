"""What the benchmarks share: the large model, timing and printing."""

import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

import native_build
from pys2s.nn import Seq2Seq, preset_config
from pys2s.text.tokenizer import Tokenizer
from pys2s.training.vocabulary import SPECIAL_TOKENS

LARGE_VOCABULARY = 32_000
# Random weights never choose EOS, so every sentence of the large model runs this many steps.
LARGE_STEPS = 24
# MKL takes its fast path only if it believes that the CPU is Intel's.
MKL_FIX_SOURCE = "".join(f"int mkl_serv_intel_cpu{end}() {{ return 1; }}" for end in ("", "_true"))


def large_model(hidden_size: int) -> Seq2Seq:
    """The bundled architecture with random weights, and logits spread as a trained model's are."""
    torch.manual_seed(0)
    tokenizer = Tokenizer(
        "whitespace", [*SPECIAL_TOKENS, *(f"w{i}" for i in range(4, LARGE_VOCABULARY))]
    )
    config = preset_config("luong", LARGE_VOCABULARY, hidden_size, hidden_size, "additive")
    module = Seq2Seq(config, tokenizer, tokenizer).eval().requires_grad_(False)
    for parameter in module.parameters():
        if parameter.ndim == 2:
            parameter.normal_(std=1.5 / parameter.size(1) ** 0.5)
    module.decoder.embedding.weight.normal_(std=6 / hidden_size**0.5)
    module.decoder.output.bias.copy_(-torch.arange(1, LARGE_VOCABULARY + 1).log())
    module.decoder.output.bias[config.eos_id] = -100
    return module


def preloadable(name: str, source: str) -> Path:
    """A shared library of C functions that stand in for others."""
    path = Path(f"build/{name}.so").resolve()
    path.parent.mkdir(exist_ok=True)
    command = [
        *native_build.host_compiler(),
        "-O2",
        "-march=native",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
    ]
    subprocess.run([*command, "-o", path], input=source, text=True, check=True)
    return path


def best_seconds(runs: Sequence[Callable[[], object]], rounds: int = 3) -> list[float]:
    """They take turns, so that a slow spell of the machine hits them all."""
    best = [float("inf")] * len(runs)
    for _ in range(rounds):
        for i, run in enumerate(runs):
            began = time.perf_counter()
            run()
            best[i] = min(best[i], time.perf_counter() - began)
    return best


def markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = rows
    return (
        "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body]) + "\n"
    )
