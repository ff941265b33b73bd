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
    address: int


class StepWeights:
    """Names each such tensor, and notices when one has changed.

    A fused optimiser or an edit through `.data` leaves no trace in a tensor's version, so that
    takes a checksum.
    """

    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}
        self._parameters: dict[int, tuple[Tensor, Tensor]] = {}  # each, and the data that it had
        # Each tensor's whole storage, as bytes. A GPU's share one checksum, since each is a wait.
        self._on_host: list[tuple[np.ndarray, int]] = []
        self._on_device: list[Tensor] = []
        self._device_checksum = 0

    @property
    def parameters(self) -> int:
        return sum(each.tensor.numel() for each in self._watched.values())

    @property
    def tensors(self) -> list[Tensor]:
        return [each.tensor for each in self._watched.values()]

    def __contains__(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._watched

    def watch(self, tensor: Tensor) -> None:
        # Parameters may share a storage, and each may be given other data.
        if isinstance(tensor, torch.nn.Parameter):
            self._parameters.setdefault(id(tensor), (tensor, tensor.detach()))
        if tensor in self or not tensor.numel():
            return
        watched = _Watched(len(self._watched) + 1, tensor, tensor.data_ptr())
        self._watched[storage_of(tensor)] = watched
        raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
        if raw.is_cpu:
            self._on_host.append((raw.numpy(), checksum(raw.numpy())))
        else:
            self._on_device.append(raw)
            self._device_checksum = device_checksum(self._on_device)

    def have_changed(self) -> bool:
        return (
            any(each.tensor.data_ptr() != each.address for each in self._watched.values())
            or not all(each.is_set_to(data) for each, data in self._parameters.values())
            or any(checksum(contents) != old for contents, old in self._on_host)
            or (bool(self._on_device) and device_checksum(self._on_device) != self._device_checksum)
        )

    def weight(self, view: Tensor) -> Weight:
        """Returns a matrix that is all or part of a watched tensor. On the CPU it is not copied."""
        watched = self._watched[storage_of(view)]
        name = f"weight{watched.number}{list(view.shape)}"
        if view.storage_offset() or not view.is_contiguous():
            name += f"@{view.storage_offset()}+{list(view.stride())}"
        return Weight(name, to_numpy(view))
