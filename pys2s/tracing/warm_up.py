"""Runs a step in plain PyTorch before it is traced, and sees what the trace itself cannot.

A model may set something up in its first call, and a None in the first state takes another branch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pys2s.tracing.refusals import Place, user_place
from pys2s.tracing.tracer import SHAPE_ONLY, tensors_in
from pys2s.tracing.weights import storage_of


class WarmUp(TorchDispatchMode):
    """Notes which tensors are computed from a step's inputs, and which it reads from elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        # Both are by storage. Holding a tensor keeps its storage's number from reuse.
        self._dependent: dict[int, tuple[Tensor, Place]] = {}
        self._made: dict[int, Tensor] = {}
        self.weights: list[Tensor] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def note_inputs(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            self._dependent.setdefault(storage_of(tensor), (tensor, user_place()))

    def origin(self, tensor: Tensor) -> Place | None:
        """Returns the line that computed a tensor from the step's inputs, if one did."""
        found = self._dependent.get(storage_of(tensor))
        return found[1] if found else None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = list(tensors_in([args, list((kwargs or {}).values())]))
        result = op(*args, **(kwargs or {}))
        results = list(tensors_in([result]))
        if op != torch.ops.aten.lift_fresh.default:
            self.weights += [
                x for x in read if storage_of(x) not in self._made and not self.origin(x)
            ]
        self._made.update((storage_of(x), x) for x in results)
        if op.overloadpacket.__name__ not in SHAPE_ONLY and any(map(self.origin, read)):
            # cuDNN's RNN also returns a view of its weights, which no input has changed.
            unchanged = set() if op._schema.is_mutable else set(map(storage_of, read))
            self.note_inputs([x for x in results if storage_of(x) not in unchanged])
        return result
