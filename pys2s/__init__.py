"""Fast inference for encoder-decoder models."""

import importlib
from typing import TYPE_CHECKING, Any

from pys2s.errors import CompileError, DeviceError, InputError, ModelError, Pys2sError
from pys2s.options import DecodingOptions
from pys2s.results import GeneratedToken, Hypothesis, Translation
from pys2s.text.tokenizer import Tokenizer
from pys2s.translator import Translator

if TYPE_CHECKING:
    from pys2s import integrations as integrations
    from pys2s import nn as nn
    from pys2s import ops as ops
    from pys2s.ctc.search import ctc_beam_search
    from pys2s.speed.comparison import compare
    from pys2s.step_functions.api import beam_search, sample
    from pys2s.tasks.captions.captioner import Captioner
    from pys2s.tasks.captions.training import train_captions
    from pys2s.tasks.speech.training import train_speech
    from pys2s.tasks.speech.transcriber import Transcriber
    from pys2s.tasks.statistical.translator import PhraseTranslator
    from pys2s.tasks.training import train
    from pys2s.text.ngrams import NgramModel
    from pys2s.tracing.compiled import compile

__version__ = "0.3.0"
__all__ = [
    "Captioner",
    "CompileError",
    "DecodingOptions",
    "DeviceError",
    "GeneratedToken",
    "Hypothesis",
    "InputError",
    "ModelError",
    "NgramModel",
    "PhraseTranslator",
    "Pys2sError",
    "Tokenizer",
    "Transcriber",
    "Translation",
    "Translator",
    "beam_search",
    "compare",
    "compile",
    "ctc_beam_search",
    "sample",
    "train",
    "train_captions",
    "train_speech",
]

# Most of these import torch, which translating on the CPU does without.
_LAZY = {
    "beam_search": "step_functions.api",
    "sample": "step_functions.api",
    "compile": "tracing.compiled",
    "compare": "speed.comparison",
    "ctc_beam_search": "ctc.search",
    "NgramModel": "text.ngrams",
    "PhraseTranslator": "tasks.statistical.translator",
    "Captioner": "tasks.captions.captioner",
    "Transcriber": "tasks.speech.transcriber",
    "train": "tasks.training",
    "train_captions": "tasks.captions.training",
    "train_speech": "tasks.speech.training",
}


def _load(name: str) -> Any:
    if name in ("nn", "ops", "integrations"):
        return importlib.import_module(f"pys2s.{name}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"pys2s.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'pys2s' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a misspelt name would pass for one of these
    __getattr__ = _load
