"""The output layer and cross entropy, a few rows at a time so that the logits stay in cache."""

from typing import Any

import torch
from torch import Tensor

_CHUNK_ROWS = 256


class OutputLoss(torch.autograd.Function):
    """Summed label-smoothed cross entropy of `linear(features, weight, bias)` against targets."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float
    ) -> Tensor:
        low_weight, low_bias = weight.to(features.dtype), bias.to(features.dtype)
        gradient = features.new_empty(len(features), len(weight))
        loss = weight.new_zeros(())
        size = _CHUNK_ROWS if features.is_cpu else len(features)
        chunks = (part.split(size) for part in (features, targets[:, None], gradient))
        for rows, wanted, out in zip(*chunks, strict=True):
            logits = torch.addmm(low_bias, rows, low_weight.T).float()
            logits -= logits.amax(1, keepdim=True)
            loss -= (1 - smoothing) * logits.gather(1, wanted).sum() + smoothing * logits.mean(
                1
            ).sum()
            total = logits.exp_().sum(1, keepdim=True)
            loss += total.log().sum()
            error = logits.div_(total).sub_(smoothing / len(weight))
            out.copy_(error.scatter_(1, wanted, error.gather(1, wanted) - (1 - smoothing)))
        ctx.save_for_backward(features, low_weight, gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, gradient = ctx.saved_tensors
        for_weight = (gradient.T @ features).float() * scale
        return gradient @ weight * scale, for_weight, gradient.sum(0).float() * scale, None, None
