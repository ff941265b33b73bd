"""What `beam_search` itself costs at each step, beside a good PyTorch loop.

The model only hands back logits that were made beforehand, and carries a state of 256 floats a row.
"""

import functools
from typing import Any

import torch
from torch import Tensor

import pys2s
from benchmarks.common import best_seconds, markdown
from pys2s.evaluation.baseline import TorchDecoder
from pys2s.nn import Seq2Seq, preset_config
from pys2s.nn.layers import Memory

STEPS = 40
CASES = [
    (1, 5, 1000),
    (1, 5, 8000),
    (1, 5, 32_000),
    (32, 1, 8000),
    (32, 5, 1000),
    (32, 5, 8000),
    (32, 5, 32_000),
    (8, 12, 50_000),
]


class Replaying(TorchDecoder):
    """The baseline's search, without its model."""

    def __init__(self, logits: Tensor, beam: int) -> None:
        module: Any = Seq2Seq(preset_config("lm", logits.size(1), 1, 1))
        module.encode = lambda sources: (
            Memory(*torch.zeros(3, len(sources), 1)),
            [torch.zeros(len(sources), 256)],
        )
        super().__init__(module, pys2s.DecodingOptions(beam))
        self._logits = logits

    def predict(self, embedded: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]:
        return self._logits[: len(embedded)].log_softmax(1), state


def replay(logits: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    return logits[: tokens.shape[0]], state


def main() -> None:
    rows = [["sentences × beam × vocabulary", "threads", "PyTorch, µs", "pys2s, µs", "ratio"]]
    for sentences, beam, vocabulary in CASES:
        logits = 3 * torch.randn(
            sentences * beam, vocabulary, generator=torch.Generator().manual_seed(0)
        )
        # Nothing ends, which spares the PyTorch loop its bookkeeping.
        logits[:, 3] = -50
        theirs = functools.partial(
            torch.inference_mode()(Replaying(logits, beam).search),
            [[]] * sentences,
            [STEPS] * sentences,
        )
        ours = functools.partial(
            pys2s.beam_search,
            functools.partial(replay, logits),
            torch.zeros(sentences, 256),
            2,
            3,
            beam_size=beam,
            max_decoding_length=STEPS,
        )
        for threads in (1, 2) if sentences * beam * vocabulary > 1e6 else (1,):
            torch.set_num_threads(threads)
            slow, fast = (seconds / STEPS * 1e6 for seconds in best_seconds([theirs, ours]))
            rows.append(
                [
                    f"{sentences} × {beam} × {vocabulary:,}",
                    str(threads),
                    f"{slow:,.0f}",
                    f"{fast:,.0f}",
                    f"{slow / fast:.1f}×",
                ]
            )
    print(markdown(rows))


if __name__ == "__main__":
    main()
