"""Training steps beside a tuned PyTorch loop, on the same model, batches and threads.

The loop has length-sorted batches, the output layer applied once to unpadded tokens, fused AdamW,
flushed denormals and raised malloc thresholds; and bfloat16 too, where the CPU has it.
"""

import argparse
import copy
import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

from benchmarks.common import best_seconds, markdown
from pys2s.nn import Seq2Seq, preset_config
from pys2s.nn.seq2seq import pad
from pys2s.text.lines import read_aligned
from pys2s.training.batches import Example
from pys2s.training.fused import FusedLayers
from pys2s.training.loss import batch_loss
from pys2s.training.optimizer import Optimizer
from pys2s.training.products import CpuArithmetic
from pys2s.training.settings import TrainingSettings
from pys2s.training.vocabulary import learn_tokenizer

BATCHES = 4
SETTINGS = TrainingSettings()

Step = Callable[[list[Example]], None]


def pytorch_step(module: Seq2Seq, threads: int, bfloat16: bool) -> Step:
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)

    def step(batch: list[Example]) -> None:
        torch.set_num_threads(threads)
        padded, lengths = pad([example.target for example in batch])
        targets, sizes = padded.T.flatten(), [len(batch)] * padded.size(1)
        real = (torch.arange(padded.size(1))[:, None] < lengths).flatten()
        with torch.autocast("cpu", torch.bfloat16, bfloat16):
            encoded = module.encode([example.source for example in batch])
            logits = module.decoder.output(module.features(encoded, targets, sizes)[real])
        functional.cross_entropy(logits.float(), targets[real], label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def fused_step(module: Seq2Seq, arithmetic: CpuArithmetic, muon: bool) -> Step:
    layers = FusedLayers(arithmetic, torch.device("cpu"))
    ours, adam = (
        Optimizer(module, arithmetic, 0.1),
        torch.optim.AdamW(module.parameters(), fused=True),
    )

    def step(batch: list[Example]) -> None:
        torch.set_num_threads(1)
        layers.begin(0)
        (batch_loss(module, batch, layers, 0.1) / SETTINGS.batch_tokens).backward()
        ours.gradient /= ours.gradient.norm().clamp(min=1)
        if muon:
            ours.step(1e-3)
        else:
            adam.step()
            ours.gradient.zero_()

    return step


def sorted_batches(sources: list[str], targets: list[str]) -> list[list[Example]]:
    """Almost free of padding, which favours PyTorch."""
    tokenizer = learn_tokenizer(sources + targets, "sentencepiece", SETTINGS.vocab_size)
    pairs = zip(tokenizer.encode(sources), tokenizer.encode(targets), strict=True)
    examples = [Example(source, [*target, 3]) for source, target in pairs if source]
    examples.sort(key=lambda example: (len(example.target), len(example.source)))
    starts = [len(examples) * (2 * i + 1) // (2 * BATCHES) for i in range(BATCHES)]
    return [examples[i:][: SETTINGS.batch_tokens // len(examples[i].target)] for i in starts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs=2, help="source and target")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    batches, threads = sorted_batches(*read_aligned(arguments.files)), arguments.threads
    torch.set_flush_denormal(True)
    config = preset_config("conditional", SETTINGS.vocab_size)
    new = functools.partial(copy.deepcopy, Seq2Seq(config, dropout=0.3))
    exact, mixed = CpuArithmetic(False, threads), CpuArithmetic(True, threads)
    steps = {"PyTorch, float32, AdamW": pytorch_step(new(), threads, False)}
    if torch.cpu._is_avx512_bf16_supported():
        steps["PyTorch, bfloat16, AdamW"] = pytorch_step(new(), threads, True)
    steps["pys2s, float32, AdamW"] = fused_step(new(), exact, False)
    steps[f"pys2s, {mixed.precision}, AdamW"] = fused_step(new(), mixed, False)
    steps[f"pys2s, {mixed.precision}, Muon (the default)"] = fused_step(new(), mixed, True)
    runs = [lambda step=step: list(map(step, batches)) for step in steps.values()]
    seconds = best_seconds(runs)
    tokens = sum(len(example.target) for batch in batches for example in batch)
    rows = [
        [name, f"{tokens / each:,.0f}", f"{seconds[0] / each:.2f}×"]
        for name, each in zip(steps, seconds, strict=True)
    ]
    print(markdown([["trainer", "target tokens/s", "speed-up"], *rows]))


if __name__ == "__main__":
    main()
