"""Transformers on a GPU at beam 4, beside `generate` and a compiled search in a CUDA graph.

The weights are seeded, so that no network is needed, and every output has the same forced length.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from benchmarks.common import markdown, take_turns
from benchmarks.graphed_transformer import GraphedTransformer
from benchmarks.pretrained import OPUS_VOCABULARY, opus_config
from pys2s import Translator
from pys2s.model.ensemble import open_model
from pys2s.model.pretrained import PretrainedModel
from pys2s.speed import timing

BEAM, STEPS = 4, 28
SHAPES = {
    "t5-small": lambda: transformers.T5Config(decoder_start_token_id=0),
    "OPUS-MT": lambda: opus_config(OPUS_VOCABULARY, eos_id=0),
}
Search = Callable[[list[list[int]]], list[list[int]]]


def seeded(shape: str) -> tuple[Any, PretrainedModel]:
    """Returns a model of this shape as transformers has it, and as we do."""
    torch.manual_seed(0)
    module = transformers.AutoModelForSeq2SeqLM.from_config(SHAPES[shape]()).eval()
    model = open_model(module)
    assert isinstance(model, PretrainedModel)
    return module, model


def random_sources(count: int) -> list[Any]:
    """Returns ids in place of lines, about as many as news sentences have."""
    generator = random.Random(0)
    return [generator.choices(range(5, 30_000), k=generator.randint(10, 47)) for _ in range(count)]


def in_sorted_batches(search: Search, eos_id: int, sizes: Sequence[int]) -> timing.Contender:
    """Returns a contender that gives `search` one batch of similar lengths at a time."""

    def translate(sources: Sequence[Any], size: int) -> list[Any]:
        order = sorted(range(len(sources)), key=lambda i: -len(sources[i]))
        results: dict[int, list[int]] = {}
        for first in range(0, len(order), size):
            batch = order[first : first + size]
            results.update(zip(batch, search([[*sources[i], eos_id] for i in batch]), strict=True))
        return [results[i] for i in range(len(sources))]

    return timing.Contender(translate, sizes)


def transformers_search(module: Any) -> Search:
    def search(sources: list[list[int]]) -> list[list[int]]:
        width = max(map(len, sources))
        ids = torch.tensor([source + [-1] * (width - len(source)) for source in sources]).cuda()
        outputs = module.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            num_beams=BEAM,
            min_new_tokens=STEPS,
            max_new_tokens=STEPS,
        )
        return outputs[:, 1:].tolist()

    return search


def native(model: PretrainedModel, compute_type: str) -> timing.Contender:
    translator = Translator(model, "cuda", compute_type)

    def translate(sources: Sequence[Any], size: int | None) -> list[Any]:
        results = translator.translate_batch(
            sources,
            beam_size=BEAM,
            min_decoding_length=STEPS,
            max_decoding_length=STEPS,
            max_batch_size=size,
        )
        return [result.hypotheses[0].ids for result in results]

    return timing.Contender(translate)


def run(shape: str, arguments: argparse.Namespace, ready: Any, turn: Any) -> None:
    """Times one shape. Waits at the barrier `ready`, then for the lock `turn`."""
    module, model = seeded(shape)
    sources = random_sources(arguments.sentences)
    graphed = GraphedTransformer(model, torch.float16, BEAM, STEPS)
    ours = {f"pys2s {kind}": native(model, kind) for kind in arguments.types}
    generate = transformers_search(module.to("cuda", torch.float16))
    contenders = {
        "`generate`, float16": in_sorted_batches(generate, model.eos_id, (256, 512)),
        "compiled, CUDA graph, float16": in_sorted_batches(
            graphed.search, model.eos_id, (256, 512)
        ),
        **ours,
    }
    # Compiles, and captures the graphs of every size.
    for translate, sizes in list(contenders.values())[1:]:
        for size in sizes:
            translate(sources, size)
        translate(sources[:: len(sources) // arguments.singles], 1)
    ready.wait()
    with turn:
        results = timing.measure(contenders, sources, arguments.singles)
        print(f"### {shape}'s shape\n\n{markdown(timing.table(results))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=2048)
    parser.add_argument("--singles", type=int, default=8, help="sentences timed one at a time")
    parser.add_argument("--types", nargs="+", default=["float16", "bfloat16", "default"])
    arguments = parser.parse_args()
    take_turns(run, [(shape, arguments) for shape in SHAPES])


if __name__ == "__main__":
    main()
