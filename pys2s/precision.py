"""Makes torch compute in real float32, whatever its settings are.

By default cuDNN's recurrent layers and convolutions round their inputs to TF32, which keeps 11 of
float32's 24 bits. A program may also have asked for that, or for bfloat16, in every matmul.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_BACKENDS: tuple[Any, ...] = (
    torch.backends.cuda.matmul,
    torch.backends.cudnn.rnn,
    torch.backends.cudnn.conv,  # type: ignore[attr-defined]
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
    torch.backends.mkldnn.rnn,  # type: ignore[attr-defined]
    torch.backends.mkldnn.conv,  # type: ignore[attr-defined]
)


class _PrecisionOverride:
    """Sets torch's back ends to IEEE float32 while any thread is between `enter` and `leave`.

    The settings belong to the whole process, so the last thread to leave restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._changed: list[tuple[Any, str]] = []

    def enter(self) -> None:
        with self._lock:
            self._users += 1
            for backend in _BACKENDS:
                if backend.fp32_precision in ("tf32", "bf16"):
                    self._changed.append((backend, backend.fp32_precision))
                    backend.fp32_precision = "ieee"

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            while self._changed and not self._users:
                backend, precision = self._changed.pop()
                backend.fp32_precision = precision


_override = _PrecisionOverride()


@contextmanager
def real_float32() -> Iterator[None]:
    """Turns off TF32, bfloat16 matmuls and autocast, and turns them on again afterwards."""
    _override.enter()
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        _override.leave()
