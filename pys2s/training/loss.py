"""The loss of a batch. Logits are made a few rows at a time, and turned into gradients at once."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pys2s.nn.seq2seq import Seq2Seq, pad
from pys2s.training.batches import Example, packing
from pys2s.training.fused import FusedLayers

_MIN_CHUNK_ROWS = 256


def batch_loss(
    module: Seq2Seq, batch: list[Example], layers: FusedLayers, smoothing: float
) -> Tensor:
    """Returns label-smoothed cross entropy summed over the targets; for speech, mixed with CTC."""
    batch = sorted(batch, key=lambda example: -len(example.target))
    padded, lengths = pad([example.target for example in batch])
    sentences, times, sizes = packing(lengths)
    targets = padded[sentences, times].to(module.decoder.output.weight.device)
    encoded = module.encode([example.source for example in batch], layers)
    ctc_weight = module.config.audio.ctc_weight if module.config.audio else 0
    loss: Tensor | float = 0
    if ctc_weight:
        loss = ctc_weight * _ctc_loss(module, encoded[0], padded, lengths - 1, layers)
    if ctc_weight < 1:
        features = module.features(encoded, targets, sizes, layers)
        output = module.decoder.output
        arguments = (layers, targets, smoothing, torch.is_grad_enabled())
        loss += (1 - ctc_weight) * _OutputLoss.apply(
            features, output.weight, output.bias, *arguments
        )
    return torch.as_tensor(loss)


def _ctc_loss(
    module: Seq2Seq, memory: Any, targets: Tensor, lengths: Tensor, layers: FusedLayers
) -> Tensor:
    mask = ~memory.padding[:, 0]
    log_probs = module.listener.log_probs(memory.values, mask, layers).transpose(0, 1)
    blank = module.config.pad_id or 0
    frames = mask.sum(1).cpu()
    return functional.ctc_loss(
        log_probs,
        targets.to(mask.device),
        frames,
        lengths,
        blank,
        reduction="sum",
        zero_infinity=True,
    )


class _OutputLoss(torch.autograd.Function):
    """The output layer and cross entropy in one, so that the full logits are never stored.

    `forward` also computes the gradients, and `backward` only scales them.
    """

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        layers: FusedLayers,
        targets: Tensor,
        smoothing: float,
        needs_gradients: bool,
    ) -> Tensor:
        matmul, arithmetic = layers.matmul(weight, bias), layers.arithmetic
        size = max(_MIN_CHUNK_ROWS, arithmetic.loss_elements // len(weight))
        loss = features.new_zeros(())
        d_features = []
        sums = None  # the gradients of the weight and the bias
        for rows, row_targets in zip(features.split(size), targets.split(size), strict=True):
            logits = matmul.forward(rows)
            loss += arithmetic.cross_entropy(logits, row_targets, smoothing)
            if needs_gradients:
                # `cross_entropy` has replaced the logits by their gradient.
                d_features.append(matmul.backward(logits))
                sums = matmul.gradients(rows, logits, sums)
        ctx.gradients = None if sums is None else (torch.cat(d_features), *sums)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(gradient.mul_(scale) for gradient in gradients), None, None, None, None
