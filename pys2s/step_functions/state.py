"""Moves a caller's tensors along with the beam."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from pys2s.errors import InputError

_LEAF_TYPES = (type(None), bool, int, float, str, torch.dtype, torch.device)


def map_tensors(function: Callable[[Tensor, int], Any], tree: Any, dims: Any) -> Any:
    """Calls function(tensor, batch axis) throughout tuples, lists, dicts and dataclasses.

    `dims` is one axis for everything below, None to leave that alone, or has the tree's own shape.
    """
    if dims is None or isinstance(tree, _LEAF_TYPES):
        return tree
    if isinstance(tree, Tensor):
        if not isinstance(dims, int) or (tree.ndim and not -tree.ndim <= dims < tree.ndim):
            raise InputError(f"a tensor of shape {list(tree.shape)} has no batch axis {dims!r}")
        return function(tree, dims) if tree.ndim else tree

    def visit(key: Any, part: Any) -> Any:
        try:
            own = dims if isinstance(dims, int) else dims[key]
        except (LookupError, TypeError):
            raise InputError(f"the batch axes {dims!r} have no entry {key!r}") from None
        return map_tensors(function, part, own)

    if isinstance(tree, tuple | list):
        parts = [visit(i, part) for i, part in enumerate(tree)]
        return getattr(type(tree), "_make", type(tree))(parts)
    if isinstance(tree, Mapping):
        mapped: Any = copy.copy(tree)
        for key, part in tree.items():
            mapped[key] = visit(key, part)
    elif dataclasses.is_dataclass(tree):
        mapped = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(mapped, field.name, visit(field.name, getattr(tree, field.name)))
    else:
        raise InputError(f"cannot reorder a {type(tree).__name__}: use tensors, or pass reorder")
    return mapped


def batch_axes(tree: Any, dims: Any) -> list[tuple[Tensor, int]]:
    """Returns each tensor of a tree that has a batch axis, with that axis."""
    found: list[tuple[Tensor, int]] = []
    map_tensors(lambda tensor, dim: found.append((tensor, dim)), tree, dims)
    return found


def gather(tree: Any, dims: Any, index: Tensor, rows: int) -> Any:
    """Takes the rows `index` of tensors that have `rows` rows."""

    def take(tensor: Tensor, dim: int) -> Tensor:
        if tensor.shape[dim] != rows:
            raise InputError(
                f"a state tensor has shape {list(tensor.shape)}, but axis {dim} should have {rows} "
                "rows: set batch_dim"
            )
        return _take(tensor, dim, index)

    return map_tensors(take, tree, dims)


class Constants:
    """Tensors with an entry for each sentence, repeated for that sentence's rows.

    Rows are copied only when they pass to another sentence.
    """

    def __init__(self, tree: Any, dims: Any, count: int) -> None:
        self.rows = tree
        self._tree = tree
        self._dims = dims
        self._sentences = torch.arange(count, device="cpu")
        self._owned = False  # whether `rows` is our own copy, which may be overwritten

    def follow(self, sentences: Tensor) -> Any:
        """Returns the constants for the rows, given each row's sentence on the CPU."""
        old, self._sentences = self._sentences, sentences
        if torch.equal(old, sentences):
            return self.rows
        if not self._owned or len(sentences) > len(old):
            self._owned = True
            self.rows = map_tensors(lambda t, dim: _take(t, dim, sentences), self._tree, self._dims)
            return self.rows
        changed = (old[: len(sentences)] != sentences).nonzero()[:, 0]
        originals = iter(batch_axes(self._tree, self._dims))
        wanted = sentences[changed]

        def refill(tensor: Tensor, dim: int) -> Tensor:
            fresh = _take(*next(originals), wanted)
            tensor.index_copy_(dim, changed.to(tensor.device), fresh)
            return tensor.narrow(dim, 0, len(sentences)).contiguous()

        self.rows = map_tensors(refill, self.rows, self._dims)
        return self.rows


def _take(tensor: Tensor, dim: int, index: Tensor) -> Tensor:
    return tensor.index_select(
        dim, index if index.is_cpu and tensor.is_cpu else index.to(tensor.device)
    )
