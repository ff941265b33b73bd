"""The tensors that a step reads but is not given, such as its model's parameters."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pys2s.engine.checksums import checksum, device_checksum
from pys2s.graph.weights import Weight


def storage_of(tensor: Tensor) -> int:
    """Returns a number that all views of one tensor share."""
    return tensor.untyped_storage()._cdata


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).numpy()


class _Watched(NamedTuple):
    number: int
    tensor: Tensor
    contents: Tensor | np.ndarray  # all of its storage, as bytes
    address: int
    checksum: int


class StepWeights:
    """Names each such tensor, and notices when one has changed.

    A fused optimiser or an edit through `.data` leaves no trace in a tensor's version, so that
    takes a checksum.
    """

    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}

    @property
    def parameters(self) -> int:
        return sum(each.tensor.numel() for each in self._watched.values())

    def __contains__(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._watched

    def watch(self, tensor: Tensor) -> None:
        if tensor not in self and tensor.numel():
            raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(
                tensor.untyped_storage()
            )
            contents = raw.numpy() if raw.is_cpu else raw
            watched = _Watched(
                len(self._watched) + 1, tensor, contents, tensor.data_ptr(), _checksum(contents)
            )
            self._watched[storage_of(tensor)] = watched

    def have_changed(self) -> bool:
        return any(
            each.tensor.data_ptr() != each.address or _checksum(each.contents) != each.checksum
            for each in self._watched.values()
        )

    def weight(self, view: Tensor) -> Weight:
        """Returns a matrix that is all or part of a watched tensor. On the CPU it is not copied."""
        watched = self._watched[storage_of(view)]
        name = f"weight{watched.number}{list(view.shape)}"
        if view.storage_offset() or not view.is_contiguous():
            name += f"@{view.storage_offset()}+{list(view.stride())}"
        return Weight(name, to_numpy(view))


def _checksum(contents: Tensor | np.ndarray) -> int:
    return checksum(contents) if isinstance(contents, np.ndarray) else device_checksum([contents])
