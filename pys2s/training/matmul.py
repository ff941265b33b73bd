"""The matrix products of training: our own on the CPU, and cuBLAS's on CUDA."""

from typing import Any

import torch
from torch import Tensor

from pys2s import _native
from pys2s.devices.hardware import instruction_set


class TorchMatmul:
    """The interface of `_native.Factor`."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def pack(self, matrix: Tensor, by_columns: bool, bias: Tensor | None, pool: None) -> None:
        self._matrix, self._bias = (matrix if by_columns else matrix.T).to(self._dtype), bias

    def multiply(self, out: Tensor, x: Tensor, adds: bool, pool: None) -> None:
        product = x.to(self._dtype) @ self._matrix
        product = product if self._bias is None else product + self._bias
        out.add_(product) if adds else out.copy_(product)

    def multiply_columns(self, out: Tensor, x: Tensor, sums: Any, adds: bool, pool: None) -> None:
        self.multiply(out, x.T, adds, pool)
        if sums is not None:
            sums += x.sum(0)


class TorchArithmetic:
    pool: Any = None
    # A GPU waits for launches, so the loss takes many rows at a time.
    loss_elements = 1 << 26

    def __init__(self, mixed: bool) -> None:
        mixed = mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self.precision = "bfloat16" if mixed else "float32"

    def factor(self) -> Any:
        return TorchMatmul(getattr(torch, self.precision))

    def cross_entropy(self, logits: Tensor, targets: Tensor, smoothing: float) -> Any:
        """The summed loss. Its gradient takes the place of the logits."""
        places, log_probs = targets[:, None], logits.sub_(logits.logsumexp(1, keepdim=True))
        loss = (1 - smoothing) * log_probs.gather(1, places) + smoothing * log_probs.mean(1, True)
        log_probs.exp_().sub_(smoothing / logits.size(1))
        logits.scatter_add_(1, places, logits.new_full(places.shape, smoothing - 1))
        return -loss.sum()


class CpuArithmetic:
    loss_elements = 1 << 20

    def __init__(self, mixed: bool, threads: int) -> None:
        self._isa, self.pool = instruction_set(), _native.ThreadPool(threads - 1)
        self.precision = "int16" if mixed and _native.has_fast_int16(self._isa) else "float32"
        _native.keep_freed_memory()

    def factor(self) -> Any:
        return _native.TrainingMatmul(self._isa, self.precision == "int16")

    def cross_entropy(self, logits: Tensor, targets: Tensor, smoothing: float) -> Any:
        return _native.cross_entropy(self._isa, logits, targets.int(), smoothing, self.pool)


Arithmetic = CpuArithmetic | TorchArithmetic


class WeightMatmul:
    """x @ weight.T + bias, and its gradients. `use` gives it each batch's weights."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self._pool = arithmetic.pool
        self._forward, self._backward, self._inputs = (arithmetic.factor() for _ in range(3))

    def use(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._has_backward = weight.detach(), False
        self._forward.pack(self._weight, False, None if bias is None else bias.detach(), self._pool)

    def forward(self, x: Tensor) -> Tensor:
        out = x.new_empty(len(x), len(self._weight))
        self._forward.multiply(out, x, False, self._pool)
        return out

    def backward(self, errors: Tensor, onto: Tensor | None = None) -> Tensor:
        """The gradient of the input, added `onto` another."""
        if not self._has_backward:
            self._backward.pack(self._weight, True, None, self._pool)
            self._has_backward = True
        out = errors.new_empty(len(errors), self._weight.size(1)) if onto is None else onto
        self._backward.multiply(out, errors, onto is not None, self._pool)
        return out

    def gradients(self, x: Tensor, errors: Tensor, onto: Any = None) -> tuple[Tensor, Tensor]:
        """Of the weight and the bias, added `onto` others."""
        weight, bias = onto or (x.new_empty(self._weight.shape), x.new_zeros(len(self._weight)))
        self._inputs.pack(x, True, None, self._pool)
        self._inputs.multiply_columns(weight, errors, bias, onto is not None, self._pool)
        return weight, bias
