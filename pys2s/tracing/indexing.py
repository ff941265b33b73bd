"""Traces the ops that read or write a tensor at given indices."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pys2s.tracing.builder import GraphBuilder, References
from pys2s.tracing.refusals import refuse
from pys2s.tracing.shadows import Shadows

# What each does, and whether it has an index for every element or one for every slice.
INDEXING_OPS = {
    "gather": ("take", True),
    "scatter": ("put", True),
    "scatter_add": ("add", True),
    "index_select": ("take", False),
    "_unsafe_index": ("take", False),
    "index_copy": ("put", False),
    "index_fill": ("put", False),
    "index_add": ("add", False),
}


def trace_indexing(
    builder: GraphBuilder, shadows: Shadows, name: str, x: Tensor, *args: Any, **keywords: Any
) -> References:
    """Returns the references of such an op's result, in order."""
    if keywords.get("reduce") or keywords.get("alpha", 1) != 1:
        refuse(f"pys2s has no kernel for {name} with {', '.join(keywords)}")
    kind, by_element = INDEXING_OPS[name]
    if name == "_unsafe_index":
        args = (0, *args[0])
    dim, index, *rest = args
    is_token = index.numel() == 1 and shadows.of(index).item() == builder.token.item()
    if is_token and kind == "take" and not by_element and not shadows.is_traced(x):
        return builder.look_up(shadows.weight(x.movedim(dim, 0).reshape(x.shape[dim], -1)))

    updates = None
    if kind != "take":
        updates = shadows.references(torch.as_tensor(rest[0], dtype=x.dtype))
    table = shadows.references(x)
    # Constant indices only move references, unless they add.
    moves = kind != "add" and not shadows.is_traced(index)
    indices = index.cpu().numpy() if moves else shadows.references(index)
    arrange = _by_element if by_element else _by_slice
    result = arrange(
        table, dim % max(x.ndim, 1), indices, updates, _move if moves else builder.index, kind
    )
    if (
        is_token
        and kind == "put"
        and x.numel() == x.shape[dim]
        and _makes_one_hot(shadows, x, rest[0])
    ):
        builder.one_hots.add(builder.matrix(result))
    return result


def _makes_one_hot(shadows: Shadows, x: Tensor, value: Any) -> bool:
    return not (shadows.is_traced(x) or shadows.is_traced(value) or x.any()) and bool(
        (torch.as_tensor(value) == 1).all()
    )


def _by_element(
    table: References, dim: int, indices: np.ndarray, updates: Any, run: Any, kind: str
) -> References:
    """Runs a gather or a scatter, whose index may cover only a corner of the other axes."""
    corner = tuple(slice(None if axis == dim else size) for axis, size in enumerate(indices.shape))
    covered = np.moveaxis(table[corner], dim, -1)
    groups = covered[..., 0].size
    arguments = [covered.reshape(groups, -1, 1), np.moveaxis(indices, dim, -1).reshape(groups, -1)]
    if updates is not None:
        used = (
            updates[tuple(map(slice, indices.shape))]
            if updates.ndim
            else np.broadcast_to(updates, indices.shape)
        )
        arguments.append(np.moveaxis(used, dim, -1).reshape(groups, -1, 1))
    result = np.moveaxis(run(kind, *arguments).reshape(*covered.shape[:-1], -1), -1, dim)
    if updates is None:
        return result
    whole = table.copy()
    whole[corner] = result
    return whole


def _by_slice(
    table: References, dim: int, indices: np.ndarray, updates: Any, run: Any, kind: str
) -> References:
    moved = np.moveaxis(table, dim, 0)
    arguments = [moved.reshape(1, len(moved), -1), indices.reshape(1, -1)]
    if updates is not None:
        slices = np.moveaxis(updates, dim, 0) if updates.ndim else updates
        arguments.append(
            np.broadcast_to(slices, (indices.size, *moved.shape[1:])).reshape(1, indices.size, -1)
        )
    return np.moveaxis(run(kind, *arguments).reshape(-1, *moved.shape[1:]), 0, dim)


def _move(kind: str, table: References, indices: np.ndarray, *updates: References) -> References:
    """Does to the references themselves what an `Indexing` op does to values."""
    groups = np.arange(len(table))[:, None]
    if kind == "take":
        return table[groups, indices]
    updated = table.copy()
    updated[groups, indices] = updates[0]
    return updated
