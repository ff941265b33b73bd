"""What the ops share: registration, and float32 rows for the kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

_LIBRARY = torch.library.Library("pys2s", "DEF")


def define_kernel(schema: str, kernel: Callable[..., Any], shapes: Callable[..., Any]) -> Any:
    """Registers an op for the CPU and CUDA, and returns it.

    `shapes` returns outputs of the right shapes without computing them, for tracing.
    """
    name = _LIBRARY.define(schema)
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, device)
    torch.library.register_fake(f"pys2s::{name}", shapes, lib=_LIBRARY)
    return getattr(torch.ops.pys2s, name).default


def define_composite(schema: str, function: Callable[..., Any]) -> None:
    """Registers an op that is written in terms of other ops, and so needs no backward pass."""
    _LIBRARY.impl(_LIBRARY.define(schema), function, "CompositeImplicitAutograd")


def define_gradient(op: Any, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    """Registers an op's backward pass. `save` stores what that needs."""
    torch.library.register_autograd(op, backward, setup_context=save, lib=_LIBRARY)


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def floats(tensor: Any) -> Any:
    """Returns the tensor as contiguous float32. None stays None."""
    if tensor is None or (tensor.dtype is torch.float32 and tensor.is_contiguous()):
        return tensor
    require(
        tensor.dtype in DTYPES, f"pys2s.ops takes float32, float16 or bfloat16, not {tensor.dtype}"
    )
    return tensor.float().contiguous()


def empty(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)
