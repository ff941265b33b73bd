"""PyTorch's larger ops, written in the smaller ones that the tracer knows.

Each takes the arguments of the op that it is named after. One that returns `NotImplemented` leaves
the op to PyTorch's own decomposition.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pys2s.tracing.refusals import refuse

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def _decomposes(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


@_decomposes("_softmax")
def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights * weights.sum(dim, keepdim=True).reciprocal()


@_decomposes("_safe_softmax")
def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return x.softmax(dim).masked_fill(x.amax(dim, keepdim=True) == -math.inf, 0)


@_decomposes("_log_softmax")
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@_decomposes("logsumexp")
def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    peak = x.amax(dim, keepdim=True)
    peak = peak.masked_fill(peak.isinf(), 0)
    total = (x - peak).exp().sum(dim, keepdim=True).log() + peak
    return total if keepdim else total.squeeze(dim)


@_decomposes("mean")
def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


@_decomposes("var")
def _variance(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    centred = x - x.mean(dim, keepdim=True)
    total = (centred * centred).sum(dim, keepdim)
    return total / (x.numel() // total.numel() - (1 if correction is None else correction))


@_decomposes("std")
def _deviation(x: Tensor, dim: Any = None, **keywords: Any) -> Tensor:
    return _variance(x, dim, **keywords).sqrt()


@_decomposes("linalg_vector_norm")
def _norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if not 0 < order < math.inf:
        return NotImplemented
    return (x.abs() ** order).sum(dim, keepdim) ** (1 / order)


@_decomposes("amin")
def _amin(x: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    return -(-x).amax(dim, keepdim)


@_decomposes("argmax")
def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return _argmax(x.flatten(), 0)
    last = x.movedim(dim, -1)
    places = torch.arange(last.shape[-1], device=x.device)
    first = torch.where(last == last.amax(-1, keepdim=True), places, len(places)).amin(-1)
    return first.unsqueeze(dim) if keepdim else first


@_decomposes("argmin")
def _argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _argmax(-x, dim, keepdim)


@_decomposes("max")
def _max(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.amax() if dim is None else (x.amax(dim, keepdim), _argmax(x, dim, keepdim))


@_decomposes("min")
def _min(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.amin() if dim is None else (x.amin(dim, keepdim), _argmin(x, dim, keepdim))


@_decomposes("any")
def _any(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return (x != 0).amax(() if dim is None else dim, keepdim)


@_decomposes("all")
def _all(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ~_any(x == 0, dim, keepdim)


@_decomposes("cumsum")
def _cumsum(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    last = x.movedim(dim, -1)
    counted = torch.ones(last.shape[-1], last.shape[-1], dtype=torch.bool, device=x.device).tril()
    return torch.where(counted, last[..., None, :], 0).sum(-1, dtype=dtype).movedim(-1, dim)


@_decomposes("cumprod")
def _cumprod(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """Each round multiplies by the product that ends twice as far back."""
    last, reach = x.movedim(dim, -1).to(dtype or torch.promote_types(x.dtype, torch.long)), 1
    while reach < last.shape[-1]:
        last = last * F.pad(last[..., :-reach], (reach, 0), value=1)
        reach *= 2
    return last.movedim(-1, dim).clone()


@_decomposes("prod")
def _prod(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    if dim is None:
        return _prod(x.flatten(), 0, dtype=dtype)
    product = _cumprod(x, dim, dtype).narrow(dim, -1, 1)
    return product if keepdim else product.squeeze(dim)


@_decomposes("isin")
def _isin(x: Any, candidates: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    if not isinstance(x, Tensor):
        return NotImplemented
    found = (x[..., None] == torch.as_tensor(candidates, device=x.device).flatten()).any(-1)
    return ~found if invert else found


@_decomposes("max_pool1d")
def _max_pool(
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    if ceil_mode:
        return NotImplemented
    padded = F.pad(x, (padding[0], padding[0]), value=-math.inf)
    windows = padded.unfold(-1, (size[0] - 1) * dilation[0] + 1, (stride or size)[0])
    return windows[..., :: dilation[0]].amax(-1)


for _name in ("not", "and", "or", "xor"):

    @_decomposes(f"bitwise_{_name}")
    def _bitwise(*inputs: Any, name: str = f"logical_{_name}") -> Any:
        flags = [torch.as_tensor(x, device=inputs[0].device) for x in inputs]
        are_flags = all(x.dtype == torch.bool for x in flags)
        return getattr(torch, name)(*flags) if are_flags else NotImplemented


@_decomposes("addmm")
def _addmm(bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    if beta == alpha == 1 and bias.shape == y.shape[1:]:
        return F.linear(x, y.T, bias)
    return _baddbmm(bias, x, y, beta, alpha)


@_decomposes("baddbmm", "addmv")
def _baddbmm(bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = x @ y if alpha == 1 else alpha * (x @ y)
    return product.add(bias, alpha=beta) if beta else product


@_decomposes("mv", "dot")
def _matrix_by_vector(x: Tensor, vector: Tensor) -> Tensor:
    return (x * vector).sum(-1)


@_decomposes("bilinear")
def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    halfway = F.linear(y, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    total = (halfway * x[..., None, :]).sum(-1)
    return total if bias is None else total + bias


@_decomposes("scaled_dot_product_attention")
def _attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    return torch.ops.aten._scaled_dot_product_attention_math(
        query, keys, values, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )[0]


@_decomposes("layer_norm")
def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    normalized = _rms_norm(
        x - x.mean(list(range(-len(shape), 0)), keepdim=True), shape, weight, eps
    )
    return normalized if bias is None else normalized + bias


@_decomposes("rms_norm")
def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Any = None, eps: float | None = None
) -> Tensor:
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    scaled = x * ((x * x).mean(list(range(-len(shape), 0)), keepdim=True) + eps).rsqrt()
    return scaled if weight is None else scaled * weight


@_decomposes("group_norm")
def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    grouped = x.reshape(len(x), groups, -1)
    last = _layer_norm(grouped, grouped.shape[2:], eps=eps).reshape(x.shape).movedim(1, -1)
    return (last * (1 if weight is None else weight) + (0 if bias is None else bias)).movedim(-1, 1)


@_decomposes("batch_norm")
def _batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Tensor:
    if training:
        refuse("it normalises over the batch: call the model's eval()")
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return (x.movedim(1, -1) * scale + shift).movedim(-1, 1)


@_decomposes("glu")
def _glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


@_decomposes("convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Any:
    """Multiplies each window of the input, as a row, by the flattened filters."""
    if transposed:
        return NotImplemented
    axes = weight.ndim - 2
    stride, padding, dilation = (
        each * axes if len(each) == 1 else each for each in (stride, padding, dilation)
    )
    if any(padding):
        # Multiplying puts the padded input in one buffer, where windows can be read by strides.
        x = F.pad(x, [size for size in reversed(padding) for _ in range(2)]) * 1
    for axis, size in enumerate(weight.shape[2:]):
        x = x.unfold(2 + axis, (size - 1) * dilation[axis] + 1, stride[axis])[
            ..., :: dilation[axis]
        ]
    biases = [None] * groups if bias is None else bias.chunk(groups)
    outputs = [
        F.linear(windows.movedim(1, 1 + axes).flatten(1 + axes), filters.flatten(1), part)
        for windows, filters, part in zip(
            x.chunk(groups, 1), weight.chunk(groups), biases, strict=True
        )
    ]
    return torch.cat(outputs, -1).movedim(-1, 1)


def gate_halves(
    x: Tensor,
    h: Tensor,
    input_weight: Tensor,
    hidden_weight: Tensor,
    input_bias: Any = None,
    hidden_bias: Any = None,
) -> tuple[Tensor, Tensor]:
    """Returns what a cell's input and its old state each add to its gates."""
    return F.linear(x, input_weight, input_bias), F.linear(h, hidden_weight, hidden_bias)


def _layers(cell: Callable[..., Any], x: Tensor, states: list[Tensor], *arguments: Any) -> Any:
    """Runs a recurrent layer as cells. `states` are h, or h and c."""
    weights, has_biases, layers, dropout, train, bidirectional, batch_first = arguments
    if bidirectional or not isinstance(batch_first, bool) or isinstance(has_biases, list):
        refuse("it runs a recurrent layer both ways, or on a packed sequence")
    if train and dropout and layers > 1:
        refuse("it has dropout between its layers: call the model's eval()")
    steps = list(x.unbind(int(batch_first)))
    each = len(weights) // layers
    last = []
    for layer in range(layers):
        own = weights[layer * each : (layer + 1) * each]
        state = [part[layer] for part in states]
        for time, step in enumerate(steps):
            state = cell(step, state, *own[: 4 if has_biases else 2])
            if each % 2:  # An LSTM with a projection has one more weight.
                state[0] = F.linear(state[0], own[-1])
            steps[time] = state[0]
        last.append(state)
    return torch.stack(steps, int(batch_first)), *map(torch.stack, zip(*last, strict=True))


for _name in ("gru", "rnn_tanh", "rnn_relu"):

    @_decomposes(_name)
    def _recurrent(x: Tensor, h: Tensor, *arguments: Any, name: str = f"{_name}_cell") -> Any:
        cell = getattr(torch, name)
        return _layers(lambda x, state, *weights: [cell(x, *state, *weights)], x, [h], *arguments)


@_decomposes("lstm")
def _lstm(x: Tensor, state: list[Tensor], *arguments: Any) -> Any:
    def cell(x: Tensor, state: list[Tensor], *weights: Any) -> list[Tensor]:
        # PyTorch's own cell refuses an h that has been projected.
        function: Any = torch.lstm_cell if state[0].shape == state[1].shape else _lstm_cell
        return list(function(x, state, *weights))

    return _layers(cell, x, state, *arguments)


# On CUDA, PyTorch's own decomposition of these two cells is a fused op.
@_decomposes("lstm_cell")
def _lstm_cell(x: Tensor, state: list[Tensor], *weights: Any) -> tuple[Tensor, Tensor]:
    h, c = state
    admit, forget, candidate, emit = torch.add(*gate_halves(x, h, *weights)).chunk(4, -1)
    c = forget.sigmoid() * c + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * c.tanh(), c


@_decomposes("gru_cell")
def _gru_cell(x: Tensor, h: Tensor, *weights: Any) -> Tensor:
    from_input, from_state = (half.chunk(3, -1) for half in gate_halves(x, h, *weights))
    reset, keep = ((from_input[i] + from_state[i]).sigmoid() for i in (0, 1))
    candidate = (from_input[2] + reset * from_state[2]).tanh()
    return candidate + keep * (h - candidate)


@_decomposes("embedding")
def _embedding(table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return table.index_select(0, indices.flatten()).reshape(*indices.shape, -1)


@_decomposes("one_hot")
def _one_hot(indices: Tensor, classes: int = -1) -> Any:
    if classes < 0:
        refuse("one_hot needs num_classes, or its result's shape depends on data")
    zeros = torch.zeros(*indices.shape, classes, dtype=torch.long, device=indices.device)
    return zeros.scatter(-1, indices[..., None], 1)


def _flat_index(
    x: Tensor, indices: Sequence[Tensor | None]
) -> tuple[Tensor, Tensor, list[int], int]:
    """Rewrites advanced indexing as one index into one axis.

    Returns x with the indexed axes first, the index, those axes, and where the index's own axes go.
    """
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    flat: Any = None
    for axis in axes:
        index: Any = indices[axis]
        index = index.to(x.device)  # PyTorch takes indices on the CPU for any device.
        if index.dtype in (torch.bool, torch.uint8):
            refuse("it picks elements by a mask, so a shape depends on data: use torch.where")
        if len(axes) > 1:
            index = torch.where(index < 0, index + x.shape[axis], index)
        flat = index if flat is None else flat * x.shape[axis] + index
    are_neighbours = axes[-1] - axes[0] + 1 == len(axes)
    return x.movedim(axes, list(range(len(axes)))), flat, axes, axes[0] if are_neighbours else 0


@_decomposes("index")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    moved, flat, axes, place = _flat_index(x, indices)
    table = moved.flatten(0, len(axes) - 1)
    picked = torch.ops.aten._unsafe_index(table, [flat.flatten()]).reshape(
        (*flat.shape, *table.shape[1:])
    )
    return picked.movedim(list(range(flat.ndim)), list(range(place, place + flat.ndim)))


@_decomposes("index_put")
def _index_put(
    x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False
) -> Tensor:
    *skipped, mask = indices
    values = values.to(x.device)  # A number arrives as a tensor on the CPU.
    has_one_mask = (
        mask is not None and mask.dtype == torch.bool and all(each is None for each in skipped)
    )
    if has_one_mask and values.numel() == 1:
        mask = mask.reshape(*mask.shape, *[1] * (x.ndim - len(skipped) - mask.ndim))
        return torch.where(mask.to(x.device), x + values if accumulate else values, x)
    moved, flat, axes, place = _flat_index(x, indices)
    table = moved.flatten(0, len(axes) - 1)
    rest = table.shape[1:]
    updates = values.expand((*rest[:place], *flat.shape, *rest[place:]))
    updates = updates.movedim(list(range(place, place + flat.ndim)), list(range(flat.ndim)))
    flat = torch.where(flat < 0, flat + len(table), flat).flatten()
    update = table.index_add if accumulate else table.index_copy
    updated = update(0, flat, updates.reshape(-1, *rest)).reshape(moved.shape)
    return updated.movedim(list(range(len(axes))), axes)
