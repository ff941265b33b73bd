"""Errors that a user can put right. The command line prints them as one line."""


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


class ModelError(Pys2sError, ValueError):
    """A model folder, configuration or checkpoint that cannot be used."""


class DeviceError(Pys2sError, RuntimeError):
    """A device that is missing or cannot run our kernels."""


class MissingExtraError(Pys2sError, ImportError):
    """An optional dependency that is not installed."""
