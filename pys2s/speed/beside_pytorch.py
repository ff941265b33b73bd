"""One translator against eager PyTorch, on the same weights, device and threads."""

from collections.abc import Callable

import torch

from pys2s import _native
from pys2s.model.folder import Model
from pys2s.nn import Seq2Seq
from pys2s.options import DecodingOptions
from pys2s.precision import real_float32
from pys2s.speed import timing
from pys2s.speed.baseline import TorchDecoder
from pys2s.translator import Translator

BATCH_SIZES = {"cpu": (16, 32, 64, 128), "cuda": (256, 1024, 4096)}
_SINGLES = 100


def compare(
    translator: Translator,
    lines: list[str],
    options: DecodingOptions,
    device: str,
    compute_type: str,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, timing.Measurement]:
    """Times eager PyTorch and the translator on the lines. Returns a measurement of each."""
    assert isinstance(translator.model, Model)
    precision = compute_type if compute_type in ("float16", "bfloat16") else "float32"
    module = Seq2Seq.from_model(translator.model).to(device, getattr(torch, precision))
    torch.set_num_threads(translator.threads)
    # Else PyTorch would wait for the pages of its large tensors at every step.
    _native.keep_freed_memory()
    baseline = TorchDecoder(module, options, translator.threads)
    ours = timing.native(translator, **options.changed())
    # A sentence that we refuse should be reported before PyTorch spends minutes on it.
    ours.translate(lines, options.max_batch_size)
    contenders = {
        f"PyTorch {precision}": timing.Contender(
            baseline.translate, BATCH_SIZES[torch.device(device).type]
        ),
        f"pys2s {compute_type}": ours,
    }
    with real_float32():
        return timing.measure(contenders, lines, _SINGLES, say=say)
