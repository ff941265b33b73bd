"""Training steps beside a tuned PyTorch loop, on the same model, batches and threads.

The loop has length-sorted batches, the output layer applied once to unpadded tokens, fused AdamW,
flushed denormals and raised malloc thresholds; and bfloat16 too, where the CPU has it.
"""

import copy
import functools
from collections.abc import Callable, Iterator

import torch
from torch.nn import functional

from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, uncompared
from pys2s.nn import Seq2Seq, preset_config
from pys2s.nn.seq2seq import pad
from pys2s.text.lines import read_aligned
from pys2s.training.batches import Example
from pys2s.training.fused import FusedLayers
from pys2s.training.loss import batch_loss
from pys2s.training.matmul import CpuArithmetic
from pys2s.training.optimizer import Optimizer
from pys2s.training.settings import TrainingSettings
from pys2s.training.vocabulary import learn_tokenizer

BATCHES, THREADS = 4, 2
SETTINGS = TrainingSettings()

Step = Callable[[list[Example]], None]


def pytorch_step(module: Seq2Seq, threads: int, bfloat16: bool) -> Step:
    """Returns a training step in tuned plain PyTorch."""
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)

    def step(batch: list[Example]) -> None:
        torch.set_num_threads(threads)
        padded, lengths = pad([example.target for example in batch])
        targets = padded.T.flatten()
        sizes = [len(batch)] * padded.size(1)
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
    """Returns a training step on our kernels, with Muon or with AdamW alone."""
    layers = FusedLayers(arithmetic, torch.device("cpu"))
    ours = Optimizer(module, arithmetic, 0.1)
    adam = torch.optim.AdamW(module.parameters(), fused=True)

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
    """Returns a few batches that have almost no padding, which favours PyTorch."""
    tokenizer = learn_tokenizer(sources + targets, "sentencepiece", SETTINGS.vocab_size)
    pairs = zip(tokenizer.encode(sources), tokenizer.encode(targets), strict=True)
    examples = [Example(source, [*target, 3]) for source, target in pairs if source]
    examples.sort(key=lambda example: (len(example.target), len(example.source)))
    starts = [len(examples) * (2 * i + 1) // (2 * BATCHES) for i in range(BATCHES)]
    return [examples[i:][: SETTINGS.batch_tokens // len(examples[i].target)] for i in starts]


def races(inputs: Inputs) -> Iterator[Race]:
    files = [inputs.data / f"multi30k/train.{language}.gz" for language in ("de", "en")]
    batches = sorted_batches(*read_aligned(files))
    config = preset_config("conditional", SETTINGS.vocab_size)
    new = functools.partial(copy.deepcopy, Seq2Seq(config, dropout=0.3))
    exact, mixed = CpuArithmetic(False, THREADS), CpuArithmetic(True, THREADS)
    theirs = {"PyTorch, float32, AdamW": pytorch_step(new(), THREADS, False)}
    if torch.cpu._is_avx512_bf16_supported():
        theirs["PyTorch, bfloat16, AdamW"] = pytorch_step(new(), THREADS, True)
    case = f"{BATCHES * SETTINGS.batch_tokens:,} tokens on two cores"
    ours = {
        f"{case}, float32, AdamW": fused_step(new(), exact, False),
        f"{case}, {mixed.precision}, AdamW": fused_step(new(), mixed, False),
        f"{case}, {mixed.precision}, Muon (the default)": fused_step(new(), mixed, True),
    }
    runs = (
        {name: uncompared(_train_on, step, batches) for name, step in steps.items()}
        for steps in (theirs, ours)
    )
    yield Race("`train`", next(runs), next(runs), cores=THREADS)


def _train_on(step: Step, batches: list[list[Example]]) -> None:
    for batch in batches:
        step(batch)
