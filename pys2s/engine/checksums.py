"""Checksums of weights, to notice when a caller's model has changed."""

import contextlib
import importlib
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

# Either notices a change of the weights, but xxhash is several times as fast.
_hash: Callable[[Any], int] = zlib.crc32
with contextlib.suppress(ImportError):
    _hash = importlib.import_module("xxhash").xxh3_64_intdigest


def checksum(array: np.ndarray) -> int:
    return _hash(np.ascontiguousarray(array))
