"""The processes that torchrun starts. Without it there is one, and nothing is sent."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from pys2s.errors import DeviceError, Pys2sError


class Processes(NamedTuple):
    """This process's place among those that train together."""

    rank: int
    size: int
    local_size: int  # the processes on this machine, including this one
    device: torch.device

    def on_rank_zero[Result](self, work: Callable[[], Result]) -> Result:
        """Runs `work` on rank 0 only; every process gets its result or its error."""
        if self.size == 1:
            return work()
        message: list[Any] = [None, None]
        try:
            message[0] = None if self.rank else work()
        except (Pys2sError, OSError) as error:
            message[1] = error
        distributed.broadcast_object_list(message)
        if message[1]:
            raise message[1]
        return message[0]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sums a tensor over all processes, in place, and returns it."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor


@contextmanager
def join_processes(kind: str) -> Iterator[Processes]:
    """Joins torchrun's process group, if any, and picks this process's device."""
    if kind == "cuda" and not torch.cuda.is_available():
        raise DeviceError("torch finds no GPU: install a CUDA build of torch, or train on the CPU")
    size = int(os.environ.get("WORLD_SIZE", "1"))
    device = torch.device(kind)
    if kind == "cuda":
        device = torch.device(kind, int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
        if device.index >= torch.cuda.device_count():
            raise DeviceError(f"there is no {device}: start one process for each GPU")
        torch.cuda.set_device(device)
    owns_group = size > 1 and not distributed.is_initialized()
    if owns_group:
        # The others wait while the first learns a vocabulary.
        distributed.init_process_group(
            "nccl" if kind == "cuda" else "gloo", timeout=timedelta(hours=3)
        )
    try:
        rank = distributed.get_rank() if size > 1 else 0
        yield Processes(rank, size, int(os.environ.get("LOCAL_WORLD_SIZE", "1")), device)
    finally:
        if owns_group:
            distributed.destroy_process_group()
