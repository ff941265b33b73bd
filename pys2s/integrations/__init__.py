"""Our decoders inside other libraries. Each module needs the extra of its own name."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name in ("transformers", "ray"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
