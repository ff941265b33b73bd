"""Checksums of weights, to notice when a caller's model has changed."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pys2s import _native

_ROW_BYTES = 4096
# Tensors are joined up to this size, so that few kernels run.
_GROUP_BYTES = 1 << 26


def checksum(array: np.ndarray) -> int:
    """Returns a number that depends on every byte of an array. Another CPU may give another."""
    return _native.checksum(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def device_checksum(tensors: Sequence[Any]) -> int:
    """Returns the same for tensors on one GPU, without copying them from it.

    Each word is multiplied by an odd number for its column, and each row's sum by one for the row.
    """
    torch = sys.modules["torch"]
    groups: list[list[Any]] = [[]]
    size = 0
    for tensor in tensors:
        for part in tensor.detach().reshape(-1).view(torch.uint8).split(_GROUP_BYTES):
            if size + len(part) > _GROUP_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(part)
            size += len(part)
    sums = []
    for parts in filter(None, groups):
        padding = parts[0].new_zeros(-sum(map(len, parts)) % _ROW_BYTES)
        words = torch.cat([*parts, padding]).view(torch.int32).view(-1, _ROW_BYTES // 4)
        sums.append((words * _odd_numbers(words.size(1), 0x2545F4914F6CDD1D, words.device)).sum(1))
    rows = torch.cat(sums)
    return int((rows * _odd_numbers(len(rows), 0x5851F42D4C957F2D, rows.device)).sum())


def _odd_numbers(count: int, step: int, device: Any) -> Any:
    """Returns 64-bit factors that look unrelated. Being odd, they turn no change into zero."""
    return sys.modules["torch"].arange(1, count + 1, device=device) * step ^ step >> 7 | 1
