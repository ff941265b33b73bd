"""Errors that a user can put right. The command line prints them as one line."""


class Pys2sError(Exception):
    """The base of every error below."""


class InputError(Pys2sError, ValueError):
    """Text, ids, tensors or options that cannot be used."""


class ModelError(Pys2sError, ValueError):
    """A model folder, configuration or checkpoint that cannot be used."""


class DeviceError(Pys2sError, RuntimeError):
    """A device that is missing or cannot run our kernels."""
