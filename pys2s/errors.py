"""Errors that a user can put right. The command line prints them as one line."""

import re


class Pys2sError(Exception):
    """The base of every error below."""


class InputError(Pys2sError, ValueError):
    """Text, ids, tensors or options that cannot be used."""


class SentenceError(InputError):
    """One sentence of many cannot be used; `index` counts from zero."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem

    def __str__(self) -> str:
        return f"sentence {self.index + 1} {self.problem}"


class CompileError(InputError):
    """A step function that `compile` cannot run natively. It still works uncompiled."""


class ModelError(Pys2sError, ValueError):
    """A model folder, configuration or checkpoint that cannot be used."""


class DeviceError(Pys2sError, RuntimeError):
    """A device that is missing or cannot run our kernels."""


class MissingExtraError(Pys2sError, ImportError):
    """An optional dependency that is not installed."""


# What torch, pybind11 and Python's threads say when they report a failed allocation.
_FAILED_ALLOCATION = re.compile(
    "out of memory|can't allocate memory|Could not allocate|bad_alloc|can't start new thread"
)


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether an error reports a lack of memory, which may come as a RuntimeError."""
    if isinstance(error, RuntimeError):
        return bool(_FAILED_ALLOCATION.search(str(error)))
    return isinstance(error, MemoryError)
