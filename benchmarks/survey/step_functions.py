"""`beam_search` and `sample` around a real model, and around one that does nothing.

That one only hands back logits that were made beforehand, and carries a state of 256 floats a row.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import pys2s
from benchmarks import rivals
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, uncompared
from pys2s.nn import Seq2Seq, preset_config
from pys2s.nn.layers import Memory
from pys2s.speed.baseline import TorchDecoder

STEPS = 40
# Sentences, beam, vocabulary and threads.
CASES = [
    (1, 5, 1000, 1),
    (1, 5, 32_000, 1),
    (32, 2, 8000, 1),
    (32, 5, 1000, 1),
    (32, 5, 8000, 1),
    (32, 5, 32_000, 2),
    (8, 12, 50_000, 1),
]


class Replaying(TorchDecoder):
    """The baseline's search, without its model."""

    def __init__(self, logits: Tensor, beam: int) -> None:
        module = Seq2Seq(preset_config("lm", logits.size(1), 1, 1))
        super().__init__(module, pys2s.DecodingOptions(beam_size=beam))
        self._logits = logits

    def encode(self, sources: list[list[int]]) -> tuple[Any, Any]:
        return Memory(*torch.zeros(3, len(sources), 1)), [torch.zeros(len(sources), 256)]

    def predict(self, embedded: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]:
        return self._logits[: len(embedded)].log_softmax(1), state


def replay(logits: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    return logits[: tokens.shape[0]], state


def races(inputs: Inputs) -> Iterator[Race]:
    for sentences, beam, vocabulary, threads in CASES:
        torch.manual_seed(0)
        logits = 3 * torch.randn(sentences * beam, vocabulary)
        # Nothing ends, which spares the PyTorch loop its bookkeeping.
        logits[:, 3] = -50
        theirs = torch.inference_mode()(Replaying(logits, beam).search)
        given = (functools.partial(replay, logits), torch.zeros(sentences, 256), 2, 3)
        ours = uncompared(pys2s.beam_search, *given, beam_size=beam, max_decoding_length=STEPS)
        case = f"no model, {STEPS} steps of {sentences} × {beam} × {vocabulary:,}"
        if threads > 1:
            case += ", two cores"
        yield Race(
            "`beam_search`",
            {"PyTorch": uncompared(theirs, [[]] * sentences, [STEPS] * sentences)},
            {case: ours},
            rounds=4,
            cores=threads,
        )
    yield from _with_model(inputs.bundled, inputs.lines("everyday", 64))


def _with_model(module: Seq2Seq, lines: list[str]) -> Iterator[Race]:
    """Yields races of `beam_search` and `sample` around a real model's step."""
    assert module.source_tokenizer and module.target_tokenizer
    config, decoder, decode = module.config, module.decoder, module.target_tokenizer.decode
    encode = module.source_tokenizer.encode

    def step(tokens: Tensor, state: Any, memory: Memory) -> tuple[Tensor, Any]:
        features, state, _ = decoder.step(decoder.embedding(tokens), state, memory)
        return decoder.output(features), state

    @torch.inference_mode()
    def search(**options: Any) -> list[str]:
        sources = encode(lines)
        memory, state = module.encode(sources)
        options |= {"constants": memory, "pad_id": config.pad_id}
        limits = [config.length_limit(len(ids)) for ids in sources]
        found = pys2s.beam_search(
            step, state, config.bos_id, config.eos_id, max_decoding_length=limits, **options
        )
        return decode([best[0].ids for best in found])

    case = "the bundled model in PyTorch, 64 lines"
    asked: dict[str, Any] = {"`beam_search`": {}, "`sample`": {"sampling_topp": 0.9}}
    for interface, options in asked.items():
        theirs = rivals.decoder(module, pys2s.DecodingOptions(**options)).translate
        run = uncompared if options else functools.partial
        yield Race(interface, {"PyTorch": run(theirs, lines, 64)}, {case: run(search, **options)})
