"""The tensors that a step is given: which there are, and their rows for the engine."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pys2s.errors import InputError
from pys2s.step_functions.caller import CallerModel

# The keys and indices that lead from a state, or from the constants, to one of their parts.
Path = tuple[Any, ...]
# The engine holds every number as a float32.
_LARGEST_EXACT_INTEGER = 1 << 24


class Leaf(NamedTuple):
    """A part that has no parts itself. Only a tensor with a batch axis has an `axis`."""

    value: Any
    axis: int | None

    def description(self) -> object:
        """Returns what a trace depends on: a batched tensor's type and sizes, or the part."""
        if self.axis is not None:
            sizes = list(self.value.shape)
            sizes[self.axis] = 1
            return self.value.dtype, self.axis, *sizes
        is_plain = isinstance(self.value, bool | int | float | str | None)
        return (type(self.value), self.value) if is_plain else id(self.value)


def leaves(tree: Any, dims: Any, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """Yields each part of a tree with its path, in the order in which `map_tensors` visits them."""
    if isinstance(tree, tuple | list):
        parts: Any = enumerate(tree)
    elif isinstance(tree, Mapping):
        parts = tree.items()
    elif dataclasses.is_dataclass(tree):
        parts = ((field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree))
    else:
        is_batched = isinstance(tree, Tensor) and tree.ndim and isinstance(dims, int)
        yield path, Leaf(tree, dims % tree.ndim if is_batched else None)
        return
    for key, part in parts:
        yield from leaves(part, dims if isinstance(dims, int | None) else dims[key], (*path, key))


def role_of(model: int, path: Path) -> str:
    """Returns the name of a step's tensor or of the language model's, such as `state.h`."""
    return ".".join(map(str, ("lm", *path) if model else path))


def given_leaves(models: list[CallerModel]) -> dict[str, Leaf]:
    """Returns every part of the models' states and constants, by its role."""
    return {
        role_of(number, path): leaf
        for number, model in enumerate(models)
        for path, leaf in (
            *leaves(model.state, model.dims, ("state",)),
            *leaves(model.constants, model.constants_dim, ("constants",)),
        )
    }


class StepInputs(NamedTuple):
    """One search's tensors, as the engine takes them."""

    given: dict[str, Leaf]
    indices: list[int] | None = None  # the sentences meant, unless they are all

    def select(self, indices: Sequence[int]) -> "StepInputs":
        chosen = [self.indices[i] for i in indices] if self.indices else list(indices)
        return StepInputs(self.given, chosen)

    def rows(self, role: str) -> Tensor:
        tensor, axis = self.given[role]
        rows = tensor.detach().movedim(axis, 0)
        if self.indices:
            rows = rows[self.indices]
        if rows.dtype in (torch.int32, torch.int64) and rows.abs().max() > _LARGEST_EXACT_INTEGER:
            raise InputError(
                f"a compiled step takes integers up to 2**24, and {role} has a larger one"
            )
        return rows.reshape(len(rows), -1)
