"""AdamW for embeddings and vectors, and Muon (Jordan et al., 2024) for the other matrices."""

from typing import Any

import torch
from torch import Tensor, nn

from pys2s.training.matmul import Arithmetic

# The coefficients of x, x^3 and x^5. In turn, these polynomials take every singular value from
# 0.007 to 1 into the range from 0.6 to 1.4. Each is the closest to 1 over what the one before
# leaves, so three can take the place of Muon's usual five.
_QUINTICS = ((8.1369, -23.4038, 16.972), (3.7683, -2.7615, 0.5243), (2.9243, -2.15, 0.4576))
_MOMENTUM = 0.95
# The root mean square of AdamW's usual update, so that one learning rate serves both.
_UPDATE_SIZE = 0.2


class Optimizer:
    """Updates a module's parameters. Their `.grad`s are views of the flat tensor `gradient`."""

    def __init__(self, module: nn.Module, arithmetic: Arithmetic, weight_decay: float) -> None:
        parameters = list(module.parameters())
        self.gradient = parameters[0].new_zeros(sum(each.numel() for each in parameters))
        parts = self.gradient.split([each.numel() for each in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)
        self._momenta = {
            name: torch.zeros_like(parameter)
            for name, parameter in module.named_parameters()
            if _uses_muon(name, parameter)
        }
        self._module = module
        self._decay = weight_decay
        self._pool = arithmetic.pool
        self._matmul = arithmetic.new_matmul()
        others = [each for name, each in module.named_parameters() if name not in self._momenta]
        self._adam = torch.optim.AdamW(
            others, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True
        )

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Updates the parameters at this learning rate, and zeroes the gradient."""
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for name, momentum in self._momenta.items():
            weight: Any = self._module.get_parameter(name)
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = self._orthogonalize(weight.grad.lerp_(momentum, _MOMENTUM))
            size = _UPDATE_SIZE * max(weight.shape) ** 0.5
            weight.mul_(1 - rate * self._decay).sub_(update, alpha=rate * size)
        self.gradient.zero_()

    def state(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def restore(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for name, momentum in self._momenta.items():
            momentum.copy_(state["momenta"][name])

    def _orthogonalize(self, matrix: Tensor) -> Tensor:
        """Approximately orthogonalises a matrix by Newton-Schulz iteration.

        Torch's own Muon multiplies in bfloat16, which most CPUs only emulate.
        """
        matmul, pool = self._matmul, self._pool
        wide = matrix.size(1) > matrix.size(0)
        x = matrix.T.contiguous() if wide else matrix
        x = x / (x.norm() + 1e-12)
        spare = torch.empty_like(x)
        gram, polynomial = x.new_empty(2, x.size(1), x.size(1))
        for step, (linear, cubic, quintic) in enumerate(_QUINTICS):
            matmul.pack(x, True, None, pool)
            matmul.multiply_columns(gram, x, None, False, pool)
            matmul.pack(gram, True, None, pool)
            matmul.multiply(polynomial, gram, False, pool)
            if step == 0:
                # The square of the Gram matrix bounds the largest singular value far more closely
                # than x's norm did, so x is scaled up to that bound.
                scale = (polynomial.norm() + 1e-12) ** -0.25
                gram.mul_(scale**2)
                polynomial.mul_(scale**4)
                x.mul_(scale)
            polynomial.mul_(quintic).add_(gram, alpha=cubic).diagonal().add_(linear)
            matmul.pack(polynomial, True, None, pool)
            matmul.multiply(spare, x, False, pool)
            x, spare = spare, x
        return x.T if wide else x


def _uses_muon(name: str, parameter: Tensor) -> bool:
    """Returns whether Muon updates this parameter: a matrix, but no embedding or output layer."""
    matrix = parameter.ndim == 2 and min(parameter.shape) > 1 and "weight" in name
    return matrix and not name.endswith(("embedding.weight", "output.weight"))
