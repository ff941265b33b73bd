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
    def __init__(self, device: torch.device, pool: _native.ThreadPool | None) -> None:
        self._runner, self._pool = tensor_runners.runner_for(device), pool
        self.count = functools.cache(self._runner.count)

    def run(self, op: _native.Op, rows: int) -> None:
        self._runner.run([op], rows, rows, self._pool)


class DeferredGradient(Function):
    """A token for tensors, whose gradients `finish` gives after all its users' backward passes."""

    @staticmethod
    def forward(ctx: Any, finish: Callable[[], Sequence[Any]], *tensors: Any) -> Tensor:
        ctx.finish = finish
        return tensors[0].new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Any, ...]:
        pairs = zip(ctx.finish(), ctx.needs_input_grad[1:], strict=True)
        return None, *(gradient if needed else None for gradient, needed in pairs)


class Uses:
    """Keeps the inputs and errors of a weight's uses, for one product over all of them."""

    def __init__(self, product: WeightMatmul) -> None:
        self.product = product
        self._kept: list[tuple[Tensor, Tensor]] = []

    def backward(self, x: Tensor, errors: Tensor, needed: bool, onto: Any = None) -> Any:
        self._kept.append((x, errors))
        return self.product.backward(errors, onto) if needed else None

    def finish(self) -> tuple[Tensor, Tensor]:
        kept, self._kept = self._kept, []
        x, errors = map(torch.cat, zip(*kept, strict=True)) if kept[1:] else kept[0]
        return self.product.gradients(x, errors)


class Linear(Function):
    @staticmethod
    def forward(ctx: Any, uses: Uses, token: Tensor, x: Tensor) -> Tensor:
        ctx.uses, ctx.x = uses, x.contiguous()
        return uses.product.forward(ctx.x)

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Any, ...]:
        return None, None, ctx.uses.backward(ctx.x, errors.contiguous(), ctx.needs_input_grad[2])


class Cell(Function):
    """Takes the product of the input, and the h (and c) of at least as many rows."""

    @staticmethod
    def forward(
        ctx: Any, on: Launcher, uses: Uses, token: Tensor, inputs: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        rows, ctx.old_rows = len(inputs), len(state[0])
        h, *c = (part[:rows].contiguous() for part in state)
        new = [torch.empty_like(h) for _ in state]
        products = (inputs, uses.product.forward(h))
        # The op keeps what it is bound to, which must not be an output that keeps the op in turn.
        outs = (new[0].detach(), new[-1].detach())
        ctx.op = bind_cell(on.count(rows), outs, products, h, c[0] if c else None, (None, None))
        ctx.on, ctx.uses, ctx.h, ctx.units = on, uses, h, inputs.size(1)
        on.run(ctx.op, rows)
        return tuple(new)

    @staticmethod
    def backward(ctx: Any, d_h: Tensor, d_c: Tensor | None = None) -> tuple[Any, ...]:
        (rows, size), is_gru = d_h.shape, d_c is None
        d_inputs, d_hidden = d_h.new_empty(2, rows, ctx.units)
        d_state = d_h.new_zeros(2 - is_gru, ctx.old_rows, size)
        d_c = None if d_c is None else d_c.contiguous()
        op = _native.cell_backward(ctx.op, [d_h.contiguous()], d_c, d_inputs, d_hidden, d_state[-1])
        ctx.on.run(op, rows)
        ctx.uses.backward(ctx.h, d_hidden, ctx.needs_input_grad[4], d_state[0, :rows])
        return None, None, None, d_inputs, *d_state


class Attending:
    """A memory as the kernels read it, and the sums of its gradients."""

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
        shape = (self.sentences, self.time, -1)
        return self.d_keys.view(shape), self.d_values.view(shape), self.d_energy.sum(0, True)


class Attend(Function):
    """Takes a query for each of the first sentences. The weights get no gradient."""

    @staticmethod
    def forward(
        ctx: Any, on: Launcher, memory: Attending, token: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        rows, query = len(query), query.contiguous()
        context = query.new_empty(rows, memory.values.size(1))
        weights = query.new_empty(rows, memory.time)
        ctx.on, ctx.memory = on, memory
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
        on.run(ctx.op, rows)
        ctx.mark_non_differentiable(weights)
        return context, weights

    @staticmethod
    def backward(ctx: Any, d_context: Tensor, zeros: Tensor) -> tuple[Any, ...]:
        memory, rows = ctx.memory, len(d_context)
        d_query = d_context.new_empty(rows, memory.keys.size(1))
        sums = (memory.d_keys, memory.d_values, memory.d_energy)
        op = _native.attend_backward(ctx.op, d_context.contiguous(), zeros.view(-1), d_query, *sums)
        ctx.on.run(op, rows)
        return None, None, None, d_query
