"""The model's layers on our kernels. Layer-normalised ones stay in plain PyTorch."""

import collections
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pys2s.nn.layers import Layers, Memory, State
from pys2s.training import steps
from pys2s.training.batches import packing
from pys2s.training.matmul import Arithmetic, WeightMatmul

_DROPOUT_LEVELS = 1 << 16


class FusedLayers(Layers):
    """Runs the layers forward and backward on native kernels. Call `begin` before each batch."""

    def __init__(self, arithmetic: Arithmetic, device: torch.device) -> None:
        self.arithmetic = arithmetic
        self._launcher = steps.Launcher(device, arithmetic.pool)
        self._matmuls: dict[Tensor, WeightMatmul] = collections.defaultdict(
            lambda: WeightMatmul(arithmetic)
        )
        self.begin(0)

    def begin(self, seed: int) -> None:
        """Forgets the previous batch, and seeds the CPU's dropout."""
        self._uses: dict[Tensor, tuple[steps.WeightUses, Tensor]] = {}
        self._memory: tuple[steps.AttentionMemory, Tensor] | None = None
        self._random = np.random.SFC64(seed)

    def matmul(self, weight: Tensor, bias: Tensor | None) -> WeightMatmul:
        """Returns the weight's matmul, loaded with its current values."""
        self._matmuls[weight].use(weight, bias)
        return self._matmuls[weight]

    def linear(self, layer: Any, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if type(layer) is not nn.Linear:
            return layer(x)
        uses = self._uses_of(layer.weight, layer.bias)
        if mask is None:
            return steps.Linear.apply(*uses, x)
        places = mask.flatten().nonzero()[:, 0]
        packed = steps.Linear.apply(*uses, x.flatten(0, -2).index_select(0, places))
        return _unpack(packed, places, mask.shape)

    def dropout(self, layer: nn.Dropout, x: Tensor) -> Tensor:
        return self._dropout(x, layer.p if layer.training else 0.0)

    def cell(self, cell: Any, x: Tensor, state: State) -> State:
        if not isinstance(cell, nn.RNNCellBase):
            return super().cell(cell, x, state)
        inputs = steps.Linear.apply(*self._uses_of(cell.weight_ih, cell.bias_ih), x)
        hidden_uses = self._uses_of(cell.weight_hh, cell.bias_hh)
        return list(steps.Cell.apply(self._launcher, *hidden_uses, inputs, *state))

    def run_rnn(self, rnn: Any, x: Tensor, lengths: Tensor) -> tuple[Tensor, State]:
        if not isinstance(rnn, nn.RNNBase):
            return super().run_rnn(rnn, x, lengths)
        sentences, times, sizes = packing(lengths)
        ends = lengths[sentences] - 1
        last = (times == ends).nonzero()[:, 0]
        last = last[sentences[last].argsort()].to(x.device)
        # The backward direction reads each sentence from its own end, so its steps shrink alike.
        places = {"": times, "_reverse": ends - times} if rnn.bidirectional else {"": times}
        places = {end: (sentences * x.size(1) + at).to(x.device) for end, at in places.items()}
        finals = []
        for layer in range(rnn.num_layers):
            x = self._dropout(x, rnn.dropout if rnn.training and layer > 0 else 0.0)
            outputs = []
            for end, at in places.items():
                packed = x.flatten(0, 1).index_select(0, at)
                states = self._run_direction(rnn, f"_l{layer}{end}", packed, sizes)
                outputs.append(_unpack(states[0], at, x.shape[:2]))
                finals.append([part.index_select(0, last) for part in states])
            x = torch.cat(outputs, 2)
        return x, list(map(torch.stack, zip(*finals, strict=True)))

    def attend(self, query: Tensor | None, memory: Memory, energy: Any, rows: int) -> State:
        if query is None:
            return super().attend(query, memory, energy, rows)
        if not self._memory:
            # The first step has every sentence, and later ones have the first few.
            weight = None if energy is None else energy.weight
            prepared = steps.AttentionMemory(memory, weight)
            token = steps.DeferredGradient.apply(
                prepared.finish, memory.keys, memory.values, weight
            )
            self._memory = (prepared, token)
        return list(steps.Attend.apply(self._launcher, *self._memory, query))

    def _run_direction(self, rnn: Any, suffix: str, packed: Tensor, sizes: list[int]) -> State:
        """Runs one direction of one layer, and returns every step's h (and c), packed."""
        input_uses, hidden_uses = (
            self._uses_of(
                getattr(rnn, f"weight_{side}{suffix}"), getattr(rnn, f"bias_{side}{suffix}")
            )
            for side in ("ih", "hh")
        )
        zeros = packed.new_zeros(sizes[0], rnn.hidden_size)
        state = [zeros, zeros] if rnn.mode == "LSTM" else [zeros]
        states = []
        for inputs in steps.Linear.apply(*input_uses, packed).split(sizes):
            state = steps.Cell.apply(self._launcher, *hidden_uses, inputs, *state)
            states.append(state)
        return list(map(torch.cat, zip(*states, strict=True)))

    def _uses_of(self, weight: Tensor, bias: Tensor | None) -> tuple[steps.WeightUses, Tensor]:
        """Returns the weight's `WeightUses` and `DeferredGradient` token, made once a batch."""
        if weight not in self._uses:
            uses = steps.WeightUses(self.matmul(weight, bias), self.arithmetic.gradient_rows)
            self._uses[weight] = uses, steps.DeferredGradient.apply(uses.finish, weight, bias)
        return self._uses[weight]

    def _dropout(self, x: Tensor, rate: float) -> Tensor:
        if not rate or not x.is_cpu:
            return nn.functional.dropout(x, rate)
        # Raw bits are drawn ten times faster than torch's Bernoulli numbers.
        levels = self._random.random_raw((x.numel() + 3) // 4).view(np.uint16)[: x.numel()]
        scale = (levels >= round(rate * _DROPOUT_LEVELS)) * np.float32(1 / (1 - rate))
        return x * torch.from_numpy(scale).view(x.shape)


def _unpack(packed: Tensor, places: Tensor, shape: Any) -> Tensor:
    """Scatters packed rows into a zero-padded batch; `places` are their flat indices."""
    padded = packed.new_zeros(shape.numel(), packed.size(1)).index_copy_(0, places, packed)
    return padded.unflatten(0, shape)
