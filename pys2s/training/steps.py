"""The autograd functions of one time step.

A gradient that every step adds to is computed once, by `DeferredGradient`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pys2s import _native
from pys2s.devices import tensor_runners
from pys2s.nn.layers import Memory
from pys2s.ops.cell_ops import bind_cell
from pys2s.training.matmul import WeightMatmul


class Launcher:
    """Runs native ops on one device, with the training threads."""

    def __init__(self, device: torch.device, pool: _native.ThreadPool | None) -> None:
        self._runner, self._pool = tensor_runners.runner_for(device), pool
        self.count = functools.cache(self._runner.count)

    def run(self, op: _native.Op, rows: int) -> None:
        self._runner.run([op], rows, rows, self._pool)


class DeferredGradient(Function):
    """Computes the gradients of tensors once, after the backward passes of all their users.

    `forward` returns an empty token. Each user takes it as an input, so autograd reaches this
    function last, and it calls `finish` for the gradients.
    """

    @staticmethod
    def forward(ctx: Any, finish: Callable[[], Sequence[Any]], *tensors: Any) -> Tensor:
        ctx.finish = finish
        return tensors[0].new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Any, ...]:
        pairs = zip(ctx.finish(), ctx.needs_input_grad[1:], strict=True)
        return None, *(gradient if needed else None for gradient, needed in pairs)


class WeightUses:
    """Collects a weight's inputs and output gradients, to get its gradient in few matmuls.

    A matmul is done as soon as there are `enough_rows` for one.
    """

    def __init__(self, matmul: WeightMatmul, enough_rows: float) -> None:
        self.matmul = matmul
        self._enough_rows = enough_rows
        self._records: list[tuple[Tensor, Tensor]] = []
        self._rows = 0
        self._gradients: Any = None

    def backward(self, x: Tensor, d_output: Tensor, needed: bool, add_to: Any = None) -> Any:
        """Records one use, and returns the gradient of its input if that is `needed`."""
        self._records.append((x, d_output))
        self._rows += len(x)
        if self._rows >= self._enough_rows:
            self._add_records()
        return self.matmul.backward(d_output, add_to) if needed else None

    def finish(self) -> tuple[Tensor, Tensor]:
        """Returns the gradients of the weight and the bias over all uses."""
        if self._records:
            self._add_records()
        gradients, self._gradients = self._gradients, None
        return gradients

    def _add_records(self) -> None:
        records = self._records
        self._records, self._rows = [], 0
        x, d_output = map(torch.cat, zip(*records, strict=True)) if records[1:] else records[0]
        self._gradients = self.matmul.gradients(x, d_output, self._gradients)


class Linear(Function):
    """A linear layer whose weight gradient is deferred."""

    @staticmethod
    def forward(ctx: Any, uses: WeightUses, token: Tensor, x: Tensor) -> Tensor:
        ctx.uses, ctx.x = uses, x.contiguous()
        return uses.matmul.forward(ctx.x)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Any, ...]:
        return None, None, ctx.uses.backward(ctx.x, d_output.contiguous(), ctx.needs_input_grad[2])


class Cell(Function):
    """One GRU or LSTM step, given the input's projection and the previous h (and c).

    The state may have more rows than the input; those sentences have ended.
    """

    @staticmethod
    def forward(
        ctx: Any,
        launcher: Launcher,
        uses: WeightUses,
        token: Tensor,
        inputs: Tensor,
        *state: Tensor,
    ) -> tuple[Tensor, ...]:
        rows = len(inputs)
        ctx.old_rows = len(state[0])
        h, *c = (part[:rows].contiguous() for part in state)
        new = [torch.empty_like(h) for _ in state]
        products = (inputs, uses.matmul.forward(h))
        # Detaching avoids a reference cycle: an output holds the op, which holds its tensors.
        outs = (new[0].detach(), new[-1].detach())
        ctx.op = bind_cell(
            launcher.count(rows), outs, products, h, c[0] if c else None, (None, None)
        )
        ctx.launcher, ctx.uses, ctx.h, ctx.units = launcher, uses, h, inputs.size(1)
        launcher.run(ctx.op, rows)
        return tuple(new)

    @staticmethod
    def backward(ctx: Any, d_h: Tensor, d_c: Tensor | None = None) -> tuple[Any, ...]:
        rows, size = d_h.shape
        d_inputs, d_hidden = d_h.new_empty(2, rows, ctx.units)
        d_state = d_h.new_zeros(1 if d_c is None else 2, ctx.old_rows, size)
        d_c = None if d_c is None else d_c.contiguous()
        op = _native.cell_backward(ctx.op, [d_h.contiguous()], d_c, d_inputs, d_hidden, d_state[-1])
        ctx.launcher.run(op, rows)
        ctx.uses.backward(ctx.h, d_hidden, ctx.needs_input_grad[4], d_state[0, :rows])
        return None, None, None, d_inputs, *d_state


class AttentionMemory:
    """A `Memory` in the kernels' layout, with accumulators for its gradients."""

    def __init__(self, memory: Memory, energy: Tensor | None) -> None:
        self.sentences, self.time, _ = memory.keys.shape
        self.keys, self.values = (
            part.detach().contiguous().flatten(0, 1) for part in (memory.keys, memory.values)
        )
        self.bias = (~memory.padding).flatten().float().log_()
        self.energy = None if energy is None else energy.detach()[0]
        self.d_keys, self.d_values = torch.zeros_like(self.keys), torch.zeros_like(self.values)
        self.d_energy = self.keys.new_zeros(self.sentences, self.keys.size(1))

    def finish(self) -> tuple[Tensor, ...]:
        """Returns the gradients of the keys, the values and the energy."""
        shape = (self.sentences, self.time, -1)
        return self.d_keys.view(shape), self.d_values.view(shape), self.d_energy.sum(0, True)


class Attend(Function):
    """One attention step for the first `len(query)` sentences. The weights get no gradient."""

    @staticmethod
    def forward(
        ctx: Any, launcher: Launcher, memory: AttentionMemory, token: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        rows = len(query)
        query = query.contiguous()
        context = query.new_empty(rows, memory.values.size(1))
        weights = query.new_empty(rows, memory.time)
        ctx.launcher, ctx.memory = launcher, memory
        ctx.op = _native.attend_grid(
            (rows, 1, memory.time),
            "dot" if memory.energy is None else "additive",
            context.detach(),
            memory.values,
            [query],
            memory.keys,
            memory.energy,
            memory.bias,
            weights.view(-1),
        )
        launcher.run(ctx.op, rows)
        ctx.mark_non_differentiable(weights)
        return context, weights

    @staticmethod
    def backward(ctx: Any, d_context: Tensor, zeros: Tensor) -> tuple[Any, ...]:
        memory, rows = ctx.memory, len(d_context)
        d_query = d_context.new_empty(rows, memory.keys.size(1))
        sums = (memory.d_keys, memory.d_values, memory.d_energy)
        op = _native.attend_backward(ctx.op, d_context.contiguous(), zeros.view(-1), d_query, *sums)
        ctx.launcher.run(op, rows)
        return None, None, None, d_query
