"""Layers with layer normalisation as Marian places it: after each matmul, before its bias."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pys2s.model.config import GATES, STATES, EncoderConfig

_EPSILON = 1e-9


def _normalized_matmul(x: Tensor, weight: Tensor, gain: Tensor) -> Tensor:
    return functional.layer_norm(functional.linear(x, weight), gain.shape, gain, eps=_EPSILON)


class NormalizedLinear(nn.Linear):
    """A linear layer that multiplies and normalises each part of its input separately."""

    def __init__(self, parts: Sequence[int], outputs: int, bias: bool = True) -> None:
        super().__init__(sum(parts), outputs, bias)
        self._parts = list(parts)
        self.gain = nn.Parameter(torch.ones(len(parts), outputs))

    def forward(self, x: Tensor) -> Tensor:
        parts = x.split(self._parts, -1), self.weight.split(self._parts, 1), self.gain
        total = torch.stack(list(map(_normalized_matmul, *parts))).sum(0)
        return total if self.bias is None else total + self.bias


def linear(parts: Sequence[int], outputs: int, layer_norm: bool, bias: bool = True) -> nn.Linear:
    """Returns a linear layer, normalised or not, whose input has parts of the given widths."""
    return (
        NormalizedLinear(parts, outputs, bias)
        if layer_norm
        else nn.Linear(sum(parts), outputs, bias)
    )


class _Cells(nn.Module):
    """Holds cells under the names that PyTorch gives their parameters."""

    def _add_cell(self, suffix: str, cell: str, inputs: int, hidden: int) -> None:
        for side, width in (("ih", inputs), ("hh", hidden)):
            layer = NormalizedLinear([width], GATES[cell] * hidden)
            parameters = {"weight": layer.weight, "bias": layer.bias, "gain": layer.gain[0]}
            for name, value in parameters.items():
                self.register_parameter(f"{name}_{side}{suffix}", nn.Parameter(value.detach()))

    def _gates(self, side: str, x: Tensor) -> Tensor:
        """Returns the gates' pre-activations from one weight, named as in `ih_l0` or `hh`."""
        weight, gain, bias = (
            getattr(self, f"{name}_{side}") for name in ("weight", "gain", "bias")
        )
        return _normalized_matmul(x, weight, gain) + bias

    def _advance(self, suffix: str, inputs: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        """Runs one GRU or LSTM step, given the input's part of the gates."""
        hidden = self._gates(f"hh{suffix}", state[0])
        size = state[0].size(-1)
        gates = (inputs + hidden).split(size, -1)
        if len(state) == 2:
            input_gate, forget_gate, candidate, output_gate = gates
            c = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
            return [output_gate.sigmoid() * c.tanh(), c]
        reset_gate, update_gate, _ = gates
        candidate = (inputs[:, -size:] + reset_gate.sigmoid() * hidden[:, -size:]).tanh()
        return [candidate + update_gate.sigmoid() * (state[0] - candidate)]


class NormalizedCell(_Cells):
    """A layer-normalised `nn.GRUCell` or `nn.LSTMCell`."""

    def __init__(self, cell: str, inputs: int, hidden: int) -> None:
        super().__init__()
        self._add_cell("", cell, inputs, hidden)

    def forward(self, x: Tensor, state: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
        if isinstance(state, Tensor):
            return self._advance("", self._gates("ih", x), [state])[0]
        return self._advance("", self._gates("ih", x), state)


class NormalizedRnn(_Cells):
    """A layer-normalised `nn.GRU` or `nn.LSTM`."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self._config = config
        self._directions = ("", "_reverse")[: config.direction_count]
        for layer in range(config.layers):
            width = config.hidden_size * len(self._directions) if layer else config.embedding_size
            for end in self._directions:
                self._add_cell(f"_l{layer}{end}", config.cell, width, config.hidden_size)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Returns the outputs and final states for a padded batch, ignoring its padding."""
        mask = (torch.arange(x.size(1), device="cpu")[:, None] < lengths)[:, :, None].to(x.device)
        finals = []
        for layer in range(self._config.layers):
            runs = [self._run(f"_l{layer}{end}", x, mask, bool(end)) for end in self._directions]
            x = torch.cat([outputs for outputs, _ in runs], 2)
            finals += [state for _, state in runs]
        return x, tuple(map(torch.stack, zip(*finals, strict=True)))

    def _run(
        self, suffix: str, x: Tensor, mask: Tensor, backward: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Runs one direction of one layer, and returns its outputs and final state."""
        inputs = self._gates(f"ih{suffix}", x).unbind(1)
        state = [x.new_zeros(len(x), self._config.hidden_size)] * STATES[self._config.cell]
        outputs = list(inputs)
        times = range(len(inputs))
        for time in reversed(times) if backward else times:
            advanced = self._advance(suffix, inputs[time], state)
            state = [new.where(mask[time], old) for new, old in zip(advanced, state, strict=True)]
            outputs[time] = state[0] * mask[time]
        return torch.stack(outputs, 1), state
