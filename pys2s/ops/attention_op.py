"""`attention`: scores, softmax and context in one kernel, and their gradients in another."""

from typing import Any

import torch
from torch import Tensor

from pys2s import _native
from pys2s.devices import tensor_runners
from pys2s.ops.library import (
    define_composite,
    define_gradient,
    define_kernel,
    empty,
    floats,
    require,
)


def _allocate_outputs(
    query: Tensor, keys: Tensor, values: Tensor, mask: Any, energy: Any
) -> tuple[Tensor, Tensor]:
    """Checks the shapes, and allocates the context and the attention weights."""
    require(
        query.ndim == keys.ndim == values.ndim == 3,
        "query, keys and values must be [batch, count, width]",
    )
    batch, queries, width = query.shape
    time = keys.shape[1]
    require(
        keys.shape == (batch, time, width) and values.shape[:2] == (batch, time),
        "query, keys and values do not fit each other",
    )
    require(
        mask is None or (mask.shape == (batch, time) and mask.dtype is torch.bool),
        "mask must be boolean, [batch, time]",
    )
    require(energy is None or energy.shape == (width,), "energy must be as wide as the keys")
    return empty(query, batch, queries, values.shape[2]), empty(query, batch, queries, time)


def _bind(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Any,
    energy: Any,
    out: Tensor,
    weights: Tensor,
) -> _native.Op:
    """Returns the native attention op, bound to these tensors."""
    query, keys, values, out = (floats(each).flatten(0, 1) for each in (query, keys, values, out))
    score = "dot" if energy is None else "additive"
    shape: Any = weights.shape
    return _native.attend_grid(
        shape, score, out, values, [query], keys, floats(energy), bias, floats(weights).view(-1)
    )


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Any, energy: Any
) -> tuple[Tensor, Tensor]:
    context, weights = _allocate_outputs(query, keys, values, mask, energy)
    if not weights.numel():
        return context.zero_(), weights
    bias = None if mask is None else mask.reshape(-1).float().log_()
    op = _bind(query, keys, values, bias, energy, context, weights)
    batch, queries, _ = query.shape
    tensor_runners.runner_for(query.device).run_parallel([op], batch * queries, batch)
    return context, weights


def _allocate_gradients(
    d_context: Any,
    d_weights: Any,
    weights: Any,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    energy: Any,
) -> tuple[Tensor, ...]:
    """Allocates zero gradients for the query, keys, values and, per sentence, the energy."""
    shapes = (query.shape, keys.shape, values.shape, query.shape[::2])
    return tuple(empty(query, *shape).zero_() for shape in shapes)


def _attend_backward(
    d_context: Tensor,
    d_weights: Tensor,
    weights: Tensor,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    energy: Any,
) -> tuple[Tensor, ...]:
    results = _allocate_gradients(d_context, d_weights, weights, query, keys, values, energy)
    if weights.numel():
        forward = _bind(query, keys, values, None, energy, d_context, weights)
        d_scores = d_weights.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        d_out, *outputs = (each.flatten(0, -2) for each in (floats(d_context), *results))
        op = _native.attend_backward(forward, d_out, d_scores.view(-1), *outputs)
        tensor_runners.runner_for(query.device).run_parallel([op], len(d_out), len(query))
    return results


_ATTEND = define_kernel(
    "attend(Tensor query, Tensor keys, Tensor values, Tensor? mask, Tensor? energy) "
    "-> (Tensor, Tensor)",
    _attend,
    _allocate_outputs,
)
_ATTEND_BACKWARD = define_kernel(
    "attend_backward(Tensor d_context, Tensor d_weights, Tensor weights, Tensor query, "
    "Tensor keys, Tensor values, Tensor? energy) -> (Tensor, Tensor, Tensor, Tensor)",
    _attend_backward,
    _allocate_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(output[1], *inputs[:3], inputs[4])


@torch.autograd.function.once_differentiable
def _backward(ctx: Any, d_context: Tensor, d_weights: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    *gradients, d_energy = _ATTEND_BACKWARD(d_context, d_weights, *saved)
    return *gradients, None, None if saved[-1] is None else d_energy.sum(0)


def _attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Any = None, energy: Any = None
) -> tuple[Tensor, ...]:
    """Accepts one query or several for each sentence, and returns results in `values`' dtype."""
    single = query.ndim == 2
    results = _ATTEND(query[:, None] if single else query, keys, values, mask, energy)
    return tuple((each[:, 0] if single else each).to(values.dtype) for each in results)


define_gradient(_ATTEND, _save, _backward)
define_composite(
    "attention(Tensor query, Tensor keys, Tensor values, Tensor? mask=None, Tensor? energy=None) "
    "-> (Tensor, Tensor)",
    _attention,
)
