"""`gru_step` and `lstm_step`: two matmuls, then one kernel for all the gates."""

from typing import Any

import torch
from torch import Tensor

from pys2s import _native
from pys2s.devices import tensor_runners
from pys2s.model.config import GATES
from pys2s.ops.library import (
    define_composite,
    define_gradient,
    define_kernel,
    empty,
    floats,
    require,
)

# Up to this many rows, one thread of ours is done before torch's threads would be.
_FEW_ROWS = 8
# From this many on, packing the weights pays.
_MANY_ROWS = 48


def _kind(c: Tensor | None) -> str:
    return "gru" if c is None else "lstm"


def _allocate_outputs(
    x: Tensor, h: Tensor, c: Tensor | None, w_ih: Tensor, w_hh: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    """Checks the shapes, and allocates the new h and c and the outputs of the two matmuls.

    A GRU's c has no columns.
    """
    require(
        x.ndim == h.ndim == 2 and x.shape[0] == h.shape[0], "input and state must be [rows, width]"
    )
    rows, size = h.shape
    units = GATES[_kind(c)] * size
    require(c is None or c.shape == h.shape, "c must have the shape of h")
    require(
        w_ih.shape == (units, x.shape[1]) and w_hh.shape == (units, size),
        "the weights do not fit the input and the state",
    )
    return (
        empty(h, rows, size),
        empty(h, rows, 0 if c is None else size),
        empty(h, rows, units),
        empty(h, rows, units),
    )


def bind_cell(
    count: Any, new: Any, products: Any, h: Tensor, c: Tensor | None, biases: Any
) -> _native.Op:
    """Returns the native op that computes the gates and writes the new (h, c) to `new`.

    `products` and `biases` are pairs: the input's, then the hidden state's. A GRU has no `c`.
    """
    terms = [
        [product] if bias is None else [product, floats(bias)]
        for product, bias in zip(products, biases, strict=True)
    ]
    return _native.cell(
        count, _kind(c), new[0], new[1], terms[0], terms[1], floats(h if c is None else c)
    )


def _cell(
    x: Tensor, h: Tensor, c: Tensor | None, w_ih: Tensor, w_hh: Tensor, b_ih: Any, b_hh: Any
) -> tuple[Tensor, ...]:
    """Runs a cell step, choosing the fastest matmul for this number of rows."""
    results = _allocate_outputs(x, h, c, w_ih, w_hh)
    rows = h.shape[0]
    if not rows:
        return results
    runner = tensor_runners.runner_for(h.device)
    count = runner.count(rows)
    ops = []
    native_matmul = not runner.tiled and (rows <= _FEW_ROWS or torch.get_num_threads() == 1)
    for out, operand, weight in ((results[2], x, w_ih), (results[3], h, w_hh)):
        if weight.dtype is not torch.float32:
            out.copy_(floats(operand.to(weight.dtype) @ weight.T))
        elif native_matmul and rows >= _MANY_ROWS:
            runner.multiply(out, floats(operand), floats(weight))  # type: ignore[union-attr]
        elif native_matmul:
            ops.append(_native.small_matmul(count, out, floats(operand), floats(weight)))
        else:
            torch.mm(floats(operand), weight.T, out=out)
    runner.run_parallel([*ops, bind_cell(count, results, results[2:], h, c, (b_ih, b_hh))], rows, 1)
    return results


def _allocate_gradients(
    d_h: Tensor, d_c: Any, inputs: Tensor, hidden: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    """Allocates gradients for the two matmuls' outputs, and for a GRU's old h or an LSTM's c."""
    return empty(d_h, *inputs.shape), empty(d_h, *hidden.shape), empty(d_h, *d_h.shape)


def _cell_backward(
    d_h: Tensor, d_c: Any, inputs: Tensor, hidden: Tensor, h: Tensor, c: Any, b_ih: Any, b_hh: Any
) -> tuple[Tensor, ...]:
    results = _allocate_gradients(d_h, d_c, inputs, hidden)
    if rows := h.shape[0]:
        runner = tensor_runners.runner_for(h.device)
        # The backward op reads only the forward op's inputs, so any tensors do as its outputs.
        unused = (results[2], results[2])
        forward = bind_cell(
            runner.count(rows), unused, (floats(inputs), floats(hidden)), h, c, (b_ih, b_hh)
        )
        op = _native.cell_backward(forward, [floats(d_h)], floats(d_c), *results)
        runner.run_parallel([op], rows, 1)
    return results


_WEIGHTS = "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"
_CELL = define_kernel(
    "cell(Tensor x, Tensor h, Tensor? c, Tensor w_ih, Tensor w_hh, Tensor? b_ih, Tensor? b_hh) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _cell,
    _allocate_outputs,
)
_CELL_BACKWARD = define_kernel(
    "cell_backward(Tensor d_h, Tensor? d_c, Tensor inputs, Tensor hidden, Tensor h, Tensor? c, "
    "Tensor? b_ih, Tensor? b_hh) -> (Tensor, Tensor, Tensor)",
    _cell_backward,
    _allocate_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output[2:])
    ctx.mark_non_differentiable(*output[2:])
    # Else autograd would fill the products' gradients with zeros.
    ctx.set_materialize_grads(False)


@torch.autograd.function.once_differentiable
def _backward(ctx: Any, d_h: Any, d_c: Any, *_: Any) -> tuple[Tensor | None, ...]:
    x, h, c, w_ih, w_hh, b_ih, b_hh, inputs, hidden = ctx.saved_tensors
    d_h = torch.zeros_like(h, dtype=torch.float32) if d_h is None else d_h
    d_inputs, d_hidden, d_previous = _CELL_BACKWARD(
        d_h, None if c is None else d_c, inputs, hidden, h, c, b_ih, b_hh
    )
    d_inputs, d_hidden = d_inputs.to(w_ih.dtype), d_hidden.to(w_hh.dtype)
    needed = ctx.needs_input_grad
    d_old_h = None
    if needed[1]:
        d_old_h = d_hidden @ w_hh + d_previous if c is None else d_hidden @ w_hh
    return (
        d_inputs @ w_ih if needed[0] else None,
        d_old_h,
        d_previous if needed[2] else None,
        d_inputs.T @ x.to(w_ih.dtype) if needed[3] else None,
        d_hidden.T @ h.to(w_hh.dtype) if needed[4] else None,
        d_inputs.sum(0) if needed[5] else None,
        d_hidden.sum(0) if needed[6] else None,
    )


def gru_step(
    x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Tensor:
    """Returns the next h of a GRU cell, with weights in PyTorch's layout."""
    return _CELL(x, h, None, w_ih, w_hh, b_ih, b_hh)[0].to(h.dtype)


def lstm_step(
    x: Tensor, h: Tensor, c: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> tuple[Tensor, Tensor]:
    """Returns the next h and c of an LSTM cell, with weights in PyTorch's layout."""
    new_h, new_c, _, _ = _CELL(x, h, c, w_ih, w_hh, b_ih, b_hh)
    return new_h.to(h.dtype), new_c.to(c.dtype)


define_gradient(_CELL, _save, _backward)
define_composite(f"gru_step(Tensor x, Tensor h, {_WEIGHTS}) -> Tensor", gru_step)
define_composite(
    f"lstm_step(Tensor x, Tensor h, Tensor c, {_WEIGHTS}) -> (Tensor, Tensor)", lstm_step
)
