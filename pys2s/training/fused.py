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
    """`begin` comes before each batch."""

    def __init__(self, arithmetic: Arithmetic, device: torch.device) -> None:
        self.arithmetic, self._on = arithmetic, steps.Launcher(device, arithmetic.pool)
        self._products: dict[Tensor, WeightMatmul] = collections.defaultdict(
            lambda: WeightMatmul(arithmetic)
        )
        self.begin(0)

    def begin(self, seed: int) -> None:
        self._uses: dict[Tensor, tuple[steps.Uses, Tensor]] = {}
        self._attending: tuple[steps.Attending, Tensor] | None = None
        self._random = np.random.SFC64(seed)

    def product(self, weight: Tensor, bias: Tensor | None) -> WeightMatmul:
        self._products[weight].use(weight, bias)
        return self._products[weight]

    def linear(self, layer: Any, x: Tensor, real: Tensor | None = None) -> Tensor:
        if type(layer) is not nn.Linear:
            return layer(x)
        uses = self._used(layer.weight, layer.bias)
        if real is None:
            return steps.Linear.apply(*uses, x)
        places = real.flatten().nonzero()[:, 0]
        product = steps.Linear.apply(*uses, x.flatten(0, -2).index_select(0, places))
        return _spread(product, places, real.shape)

    def dropout(self, layer: nn.Dropout, x: Tensor) -> Tensor:
        return self._drop(x, layer.p * layer.training)

    def cell(self, cell: Any, x: Tensor, state: State) -> State:
        if not isinstance(cell, nn.RNNCellBase):
            return super().cell(cell, x, state)
        inputs = steps.Linear.apply(*self._used(cell.weight_ih, cell.bias_ih), x)
        hidden = self._used(cell.weight_hh, cell.bias_hh)
        return list(steps.Cell.apply(self._on, *hidden, inputs, *state))

    def recur(self, rnn: Any, x: Tensor, lengths: Tensor) -> tuple[Tensor, State]:
        if not isinstance(rnn, nn.RNNBase):
            return super().recur(rnn, x, lengths)
        sentences, times, sizes = packing(lengths)
        ends = lengths[sentences] - 1
        last = (times == ends).nonzero()[:, 0]
        last = last[sentences[last].argsort()].to(x.device)
        # The backward direction reads each sentence from its own end, so its steps shrink alike.
        places = {"": times, "_reverse": ends - times} if rnn.bidirectional else {"": times}
        places = {end: (sentences * x.size(1) + at).to(x.device) for end, at in places.items()}
        finals = []
        for layer in range(rnn.num_layers):
            outputs, x = [], self._drop(x, rnn.dropout * rnn.training * bool(layer))
            for end, at in places.items():
                packed = x.flatten(0, 1).index_select(0, at)
                states = self._direction(rnn, f"_l{layer}{end}", packed, sizes)
                outputs.append(_spread(states[0], at, x.shape[:2]))
                finals.append([part.index_select(0, last) for part in states])
            x = torch.cat(outputs, 2)
        return x, list(map(torch.stack, zip(*finals, strict=True)))

    def attend(self, query: Tensor | None, memory: Memory, energy: Any, rows: int) -> State:
        if query is None:
            return super().attend(query, memory, energy, rows)
        if not self._attending:
            # The first step has every sentence, and later ones have the first few.
            weight = None if energy is None else energy.weight
            attending = steps.Attending(memory, weight)
            token = steps.DeferredGradient.apply(
                attending.finish, memory.keys, memory.values, weight
            )
            self._attending = (attending, token)
        return list(steps.Attend.apply(self._on, *self._attending, query))

    def _direction(self, rnn: Any, suffix: str, packed: Tensor, sizes: list[int]) -> State:
        """Every step's h (and c), packed as the input is."""
        own, hidden = (
            self._used(getattr(rnn, f"weight_{side}{suffix}"), getattr(rnn, f"bias_{side}{suffix}"))
            for side in ("ih", "hh")
        )
        state, states = (
            [packed.new_zeros(sizes[0], rnn.hidden_size)] * (1 + (rnn.mode == "LSTM")),
            [],
        )
        for inputs in steps.Linear.apply(*own, packed).split(sizes):
            state = steps.Cell.apply(self._on, *hidden, inputs, *state)
            states.append(state)
        return list(map(torch.cat, zip(*states, strict=True)))

    def _used(self, weight: Tensor, bias: Tensor | None) -> tuple[steps.Uses, Tensor]:
        if weight not in self._uses:
            uses = steps.Uses(self.product(weight, bias))
            self._uses[weight] = uses, steps.DeferredGradient.apply(uses.finish, weight, bias)
        return self._uses[weight]

    def _drop(self, x: Tensor, rate: float) -> Tensor:
        if not rate or not x.is_cpu:
            return nn.functional.dropout(x, rate)
        # Raw bits are drawn ten times sooner than torch's Bernoulli numbers.
        levels = self._random.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
        mask = (levels >= round(rate * _DROPOUT_LEVELS)) * np.float32(1 / (1 - rate))
        return x * torch.from_numpy(mask).view(x.shape)


def _spread(packed: Tensor, places: Tensor, shape: Any) -> Tensor:
    """Puts rows at their places in a padded batch."""
    padded = packed.new_zeros(shape.numel(), packed.size(1)).index_copy_(0, places, packed)
    return padded.unflatten(0, shape)
