"""The matmuls and cross entropy of training: native code on the CPU, and torch on CUDA."""

import math
from typing import Any

import torch
from torch import Tensor

from pys2s import _native
from pys2s.devices.hardware import instruction_set


class TorchMatmul:
    """The interface of `_native.TrainingMatmul`, implemented with torch."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def pack(self, matrix: Tensor, by_columns: bool, bias: Tensor | None, pool: None) -> None:
        """Stores the right operand: `matrix` if `by_columns`, and else its transpose."""
        self._matrix = (matrix if by_columns else matrix.T).to(self._dtype)
        self._bias = bias

    def multiply(self, out: Tensor, x: Tensor, adds: bool, pool: None) -> None:
        """Writes x @ operand + bias to `out`, or adds it if `adds`."""
        product = x.to(self._dtype) @ self._matrix
        product = product if self._bias is None else product + self._bias
        if adds:
            out.add_(product)
        else:
            out.copy_(product)

    def multiply_columns(self, out: Tensor, x: Tensor, sums: Any, adds: bool, pool: None) -> None:
        """Multiplies as `multiply` does, but with x.T; also adds x's column sums to `sums`."""
        self.multiply(out, x.T, adds, pool)
        if sums is not None:
            sums += x.sum(0)


class TorchArithmetic:
    """Matmuls and cross entropy on CUDA, with bfloat16 matmuls if `mixed` and supported."""

    pool: Any = None
    # A GPU waits for launches, so the loss takes many rows at a time, and a weight's gradient all.
    loss_elements = 1 << 26
    gradient_rows = math.inf

    def __init__(self, mixed: bool) -> None:
        mixed = mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self.precision = "bfloat16" if mixed else "float32"

    def new_matmul(self) -> Any:
        return TorchMatmul(getattr(torch, self.precision))

    def cross_entropy(self, logits: Tensor, targets: Tensor, smoothing: float) -> Any:
        """Returns the summed loss, and overwrites the logits with its gradient."""
        places = targets[:, None]
        log_probs = logits.sub_(logits.logsumexp(1, keepdim=True))
        loss = (1 - smoothing) * log_probs.gather(1, places) + smoothing * log_probs.mean(1, True)
        log_probs.exp_().sub_(smoothing / logits.size(1))
        logits.scatter_add_(1, places, logits.new_full(places.shape, smoothing - 1))
        return -loss.sum()


class CpuArithmetic:
    """Matmuls and cross entropy on the CPU, with int16 matmuls if `mixed` and they are fast."""

    loss_elements = 1 << 20
    # These rows are still in cache, and are seldom from more than one step, so need no joining.
    gradient_rows = 128

    def __init__(self, mixed: bool, threads: int) -> None:
        self._isa = instruction_set()
        self.pool = _native.ThreadPool(threads - 1)
        self.precision = "int16" if mixed and _native.has_fast_int16(self._isa) else "float32"
        _native.keep_freed_memory()

    def new_matmul(self) -> Any:
        return _native.TrainingMatmul(self._isa, self.precision == "int16")

    def cross_entropy(self, logits: Tensor, targets: Tensor, smoothing: float) -> Any:
        return _native.cross_entropy(self._isa, logits, targets.int(), smoothing, self.pool)


Arithmetic = CpuArithmetic | TorchArithmetic


class WeightMatmul:
    """Computes x @ weight.T + bias and its gradients, for one weight."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self._pool = arithmetic.pool
        self._forward, self._backward, self._inputs = (arithmetic.new_matmul() for _ in range(3))

    def use(self, weight: Tensor, bias: Tensor | None = None) -> None:
        """Packs the weight's current values. Call it again after each update."""
        self._weight = weight.detach()
        self._backward_is_packed = False
        self._forward.pack(self._weight, False, None if bias is None else bias.detach(), self._pool)

    def forward(self, x: Tensor) -> Tensor:
        out = x.new_empty(len(x), len(self._weight))
        self._forward.multiply(out, x, False, self._pool)
        return out

    def backward(self, d_output: Tensor, add_to: Tensor | None = None) -> Tensor:
        """Returns the gradient of the input, accumulated into `add_to` if given."""
        if not self._backward_is_packed:
            self._backward.pack(self._weight, True, None, self._pool)
            self._backward_is_packed = True
        out = d_output.new_empty(len(d_output), self._weight.size(1)) if add_to is None else add_to
        self._backward.multiply(out, d_output, add_to is not None, self._pool)
        return out

    def gradients(self, x: Tensor, d_output: Tensor, add_to: Any = None) -> tuple[Tensor, Tensor]:
        """Returns the gradients of the weight and bias, accumulated into `add_to` if given."""
        weight, bias = add_to or (x.new_empty(self._weight.shape), x.new_zeros(len(self._weight)))
        self._inputs.pack(x, True, None, self._pool)
        self._inputs.multiply_columns(weight, d_output, bias, add_to is not None, self._pool)
        return weight, bias
