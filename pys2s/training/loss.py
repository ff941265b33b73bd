"""The loss of a batch. Logits are made a few rows at a time, and turned into gradients at once."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pys2s.nn.seq2seq import Seq2Seq, pad
from pys2s.training.batches import Example, packing
from pys2s.training.fused import FusedLayers

_LEAST_ROWS = 256


def batch_loss(
    module: Seq2Seq, batch: list[Example], layers: FusedLayers, smoothing: float
) -> Tensor:
    """Label-smoothed cross entropy, summed over the target tokens; for speech, mixed with CTC."""
    batch = sorted(batch, key=lambda example: -len(example.target))
    padded, lengths = pad([example.target for example in batch])
    sentences, times, sizes = packing(lengths)
    targets = padded[sentences, times].to(module.decoder.output.weight.device)
    encoded = module.encode([example.source for example in batch], layers)
    share = module.config.audio.ctc_weight if module.config.audio else 0
    loss = share * _ctc_loss(module, encoded[0], padded, lengths - 1, layers) if share else 0
    if share < 1:
        features, output = module.features(encoded, targets, sizes, layers), module.decoder.output
        arguments = (layers, targets, smoothing, torch.is_grad_enabled())
        loss += (1 - share) * _OutputLoss.apply(features, output.weight, output.bias, *arguments)
    return torch.as_tensor(loss)


def _ctc_loss(
    module: Seq2Seq, memory: Any, targets: Tensor, lengths: Tensor, layers: FusedLayers
) -> Tensor:
    real = ~memory.padding[:, 0]
    log_probs = module.listener.log_probs(memory.values, real, layers).transpose(0, 1)
    blank, frames = module.config.pad_id or 0, real.sum(1).cpu()
    return functional.ctc_loss(
        log_probs, targets.to(real.device), frames, lengths, blank, "sum", True
    )


class _OutputLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        layers: FusedLayers,
        targets: Tensor,
        smoothing: float,
        learns: bool,
    ) -> Tensor:
        product, arithmetic = layers.product(weight, bias), layers.arithmetic
        size = max(_LEAST_ROWS, arithmetic.loss_elements // len(weight))
        loss, d_features, sums = features.new_zeros(()), [], None
        for rows, wanted in zip(features.split(size), targets.split(size), strict=True):
            logits = product.forward(rows)
            loss += arithmetic.cross_entropy(logits, wanted, smoothing)
            if learns:
                d_features.append(product.backward(logits))
                sums = product.gradients(rows, logits, sums)
        ctx.gradients = sums and (torch.cat(d_features), *sums)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(gradient.mul_(scale) for gradient in gradients), None, None, None, None
