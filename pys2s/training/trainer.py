"""The training loop."""

import dataclasses
import functools
import itertools
import math
import random
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pys2s.errors import DeviceError, InputError
from pys2s.model.config import ModelConfig
from pys2s.model.folder import Model, check_destination
from pys2s.model.presets import preset_config
from pys2s.nn.seq2seq import Seq2Seq, pad
from pys2s.text.lines import read_lines, read_pairs
from pys2s.text.tokenizer import normalize
from pys2s.training.batches import Example, encode_pairs, make_batches
from pys2s.training.copying import CopyAugmenter, Pair
from pys2s.training.loss import OutputLoss
from pys2s.training.settings import TrainingSettings
from pys2s.training.vocabulary import learn_tokenizer

Files = tuple[Path | None, Path]

_WARM_UP = 0.03
_LABEL_SMOOTHING = 0.1


def train(
    files: Files,
    valid_files: Files,
    output: Path,
    settings: TrainingSettings,
    report: Callable[[str], None] = print,
) -> None:
    """Trains on (source, target) files and saves the epoch with the lowest validation loss."""
    check_destination(output)
    initial = Model.load(settings.initial_model) if settings.initial_model else None
    takes_source = bool(initial.config.encoder) if initial else settings.preset != "lm"
    if any(bool(source) != takes_source for source, _ in (files, valid_files)):
        raise InputError("a language model takes no source files, and every other model needs both")
    device = _device(settings.device)
    pairs, valid_pairs = _read(*files, report), _read(*valid_files, report)
    if settings.threads:
        torch.set_num_threads(settings.threads)
    torch.manual_seed(settings.seed)
    torch.set_flush_denormal(True)
    rng = random.Random(settings.seed)

    module = (
        Seq2Seq.from_model(initial, settings.dropout) if initial else _new_module(pairs, settings)
    )
    source, target = module.source_tokenizer, module.target_tokenizer
    if not target or (takes_source and not source):
        raise InputError(f"{settings.initial_model} has no tokenizers, so it cannot read text")
    encode = functools.partial(
        encode_pairs, source=source or target, target=target, eos_id=module.config.eos_id
    )
    examples, valid = encode(pairs), encode(valid_pairs)
    if not examples or not valid:
        raise InputError("every training or validation pair is too long")
    report(
        f"{len(examples)} pairs ({len(pairs) - len(examples)} more are too long), "
        f"{len(target.tokens)} token types"
    )
    module.config = _with_length_factor(module.config, examples)
    augmenter = None
    if settings.copy_rate:
        augmenter = CopyAugmenter(pairs, target.tokens, settings.copy_rate, rng)

    def next_epoch() -> list[list[Example]]:
        return make_batches(
            encode(augmenter.epoch()) if augmenter else examples, settings.batch_tokens, rng
        )

    valid_batches = make_batches(valid, settings.batch_tokens, rng)
    _fit(module.to(device), next_epoch, valid_batches, settings, report).save(output)
    report(f"saved {output}")


def _new_module(pairs: list[Pair], settings: TrainingSettings) -> Seq2Seq:
    lines = [side for pair in pairs for side in pair if side]
    tokenizer = learn_tokenizer(lines, settings.tokenizer, settings.vocab_size)
    sizes = (len(tokenizer.tokens), settings.embedding_size, settings.hidden_size)
    config = preset_config(settings.preset, *sizes, settings.score)
    return Seq2Seq(config, tokenizer if config.encoder else None, tokenizer, settings.dropout)


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError("torch finds no GPU: install a CUDA build of torch, or train on the CPU")
    return torch.device(name)


def _read(source: Path | None, target: Path, report: Callable[[str], None]) -> list[Pair]:
    if source:
        sources, targets = read_pairs(source, target)
    else:
        targets = read_lines(target)
        sources = [""] * len(targets)
    pairs = zip(map(normalize, sources), map(normalize, targets), strict=True)
    kept = [pair for pair in pairs if pair[1] and (pair[0] or not source)]
    if not kept:
        raise InputError(f"{source or target} gives no pair with text on both sides")
    if len(kept) < len(targets):
        report(f"{target}: left out {len(targets) - len(kept)} pairs with a blank side")
    return kept


def _with_length_factor(config: ModelConfig, examples: list[Example]) -> ModelConfig:
    """Raises the length limit for a task whose outputs are much longer than its inputs."""
    ratios = [(len(target) - 10) / len(source) for source, target in examples if source]
    needed = math.ceil(np.quantile(ratios, 0.999)) if ratios else 0
    return dataclasses.replace(config, length_factor=min(max(config.length_factor, needed), 100))


def _fit(
    module: Seq2Seq,
    next_epoch: Callable[[], list[list[Example]]],
    valid_batches: list[list[Example]],
    settings: TrainingSettings,
    report: Callable[[str], None],
) -> Model:
    optimizer = torch.optim.AdamW(
        module.parameters(), betas=(0.9, 0.98), weight_decay=0.03, fused=True
    )
    epochs = settings.epochs or (math.inf if settings.max_minutes else 10)
    seconds = (settings.max_minutes or math.inf) * 60
    best_loss, best = math.inf, None
    began, progress = time.monotonic(), 0.0
    for epoch in itertools.count():
        module.train()
        batches = next_epoch()
        for done, batch in enumerate(batches):
            progress = max(
                (epoch + (done + 0.5) / len(batches)) / epochs, (time.monotonic() - began) / seconds
            )
            if progress >= 1:
                break
            scale = min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
            optimizer.param_groups[0]["lr"] = settings.learning_rate * scale
            (_loss(module, batch, _LABEL_SMOOTHING) / settings.batch_tokens).backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        loss = _validate(module, valid_batches)
        report(
            f"epoch {epoch + 1}: validation loss {loss:.4f}, "
            f"{(time.monotonic() - began) / 60:.1f} minutes"
        )
        if loss < best_loss:
            best_loss, best = loss, module.to_model(torch.float16)
        if progress >= 1 or epoch + 1 >= epochs:
            break
    if best is None:
        raise InputError("training diverged: lower the learning rate")
    return best


def _loss(module: Seq2Seq, batch: list[Example], smoothing: float) -> Tensor:
    """Cross entropy, summed over the batch's target tokens."""
    output = module.decoder.output
    device = output.weight.device
    targets, lengths = pad([target for _, target in batch])
    real = (torch.arange(targets.size(1)) < lengths[:, None]).flatten().nonzero()[:, 0].to(device)
    targets = targets.to(device)
    # On a GPU, models of this size wait for launches and not for arithmetic.
    mixed = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        features = module.features(module.encode([source for source, _ in batch]), targets).flatten(
            0, 1
        )[real]
    features = features.bfloat16() if mixed else features
    return OutputLoss.apply(
        features, output.weight, output.bias, targets.flatten()[real], smoothing
    )


@torch.no_grad()
def _validate(module: Seq2Seq, batches: list[list[Example]]) -> float:
    module.eval()
    tokens = sum(len(target) for batch in batches for _, target in batch)
    return sum(float(_loss(module, batch, 0.0)) for batch in batches) / tokens
