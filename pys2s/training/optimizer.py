"""AdamW for embeddings and vectors, and Muon (Jordan et al., 2024) for the other matrices."""

from typing import Any

import torch
from torch import Tensor, nn

from pys2s.training.matmul import Arithmetic

# Each step of this polynomial moves a matrix's singular values towards 1.
_QUINTIC = (3.4445, -4.775, 2.0315)
_STEPS = 5
_MOMENTUM = 0.95
# The root mean square of AdamW's usual update, so that one learning rate serves both.
_UPDATE_SIZE = 0.2


class Optimizer:
    """`gradient` holds all the parameters' gradients, end to end."""

    def __init__(self, module: nn.Module, arithmetic: Arithmetic, weight_decay: float) -> None:
        parameters = list(module.parameters())
        self.gradient = parameters[0].new_zeros(sum(each.numel() for each in parameters))
        parts = self.gradient.split([each.numel() for each in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)
        self._momenta = {
            name: torch.zeros_like(parameter)
            for name, parameter in module.named_parameters()
            if _is_hidden(name, parameter)
        }
        self._module, self._decay = module, weight_decay
        self._pool, self._factor = arithmetic.pool, arithmetic.factor()
        others = [each for name, each in module.named_parameters() if name not in self._momenta]
        self._adam = torch.optim.AdamW(
            others, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True
        )

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for name, momentum in self._momenta.items():
            weight: Any = self._module.get_parameter(name)
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = self._orthogonal(weight.grad.lerp_(momentum, _MOMENTUM))
            size = _UPDATE_SIZE * max(weight.shape) ** 0.5
            weight.mul_(1 - rate * self._decay).sub_(update, alpha=rate * size)
        self.gradient.zero_()

    def state(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def restore(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for name, momentum in self._momenta.items():
            momentum.copy_(state["momenta"][name])

    def _orthogonal(self, matrix: Tensor) -> Tensor:
        """Torch's own Muon multiplies in bfloat16, which most CPUs only emulate."""
        factor, pool, wide = self._factor, self._pool, matrix.size(1) > matrix.size(0)
        x = (matrix.T.contiguous() if wide else matrix) / (matrix.norm() + 1e-12)
        spare, (gram, mixer) = torch.empty_like(x), x.new_empty(2, x.size(1), x.size(1))
        linear, cubic, quintic = _QUINTIC
        for _ in range(_STEPS):
            factor.pack(x, True, None, pool)
            factor.multiply_columns(gram, x, None, False, pool)
            factor.pack(gram, True, None, pool)
            factor.multiply(mixer, gram, False, pool)
            mixer.mul_(quintic).add_(gram, alpha=cubic).diagonal().add_(linear)
            factor.pack(mixer, True, None, pool)
            factor.multiply(spare, x, False, pool)
            x, spare = spare, x
        return x.T if wide else x


def _is_hidden(name: str, parameter: Tensor) -> bool:
    matrix = parameter.ndim == 2 and min(parameter.shape) > 1 and "weight" in name
    return matrix and not name.endswith(("embedding.weight", "output.weight"))
