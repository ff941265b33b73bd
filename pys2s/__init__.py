"""Fast inference for recurrent encoder-decoder models."""

import importlib
from typing import Any

from pys2s.errors import DeviceError, InputError, ModelError, Pys2sError
from pys2s.options import DecodingOptions
from pys2s.results import Hypothesis, Translation
from pys2s.translator import Translator

__version__ = "0.1.0"
__all__ = [
    "DecodingOptions",
    "DeviceError",
    "Hypothesis",
    "InputError",
    "ModelError",
    "Pys2sError",
    "Translation",
    "Translator",
]


def __getattr__(name: str) -> Any:
    # `pys2s.nn` imports torch, which translating on the CPU does without.
    if name == "nn":
        return importlib.import_module("pys2s.nn")
    raise AttributeError(f"module 'pys2s' has no attribute {name!r}")
