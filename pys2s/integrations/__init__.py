"""Our decoders inside other libraries. Each module needs the extra of its own name."""

import importlib
from typing import Any

from pys2s.extras import require_torch


def __getattr__(name: str) -> Any:
    if name == "transformers":
        require_torch()
    if name in ("transformers", "ray"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
