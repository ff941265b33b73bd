"""Every decoding option, on the bundled model."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from benchmarks import rivals
from benchmarks.models import random_model
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, uncompared
from benchmarks.survey.translator import batched, decoding, texts
from pys2s import DecodingOptions, Translator
from pys2s.nn import preset_config

# PyTorch runs a plain search, without these options.
_OURS_ONLY: list[dict[str, Any]] = [
    {"num_hypotheses": 5},
    {"min_decoding_length": 4},
    {"coverage_penalty": 0.2},
    {"repetition_penalty": 1.2},
    {"no_repeat_ngram_size": 3},
    {"disable_unk": True},
    {"suppress_sequences": ["Tom", "of course"]},
    {"target_prefix": "I"},
    {"required_phrases": ["today"]},
    {"glossary": {"voiture": "vehicle", "maison": "dwelling"}},
    {"replace_unknowns": True},
    {"return_attention": True},
    {"return_alignment": True},
    {"split_sentences": True, "carry_unknown_text": True, "protect": True},
]
_ON_BOTH_SIDES: list[dict[str, Any]] = [{"patience": 2}, {"length_penalty": 0}]
_SAMPLED: list[dict[str, Any]] = [
    {"sampling_temperature": 0.8},
    {"sampling_topk": 10},
    {"sampling_topp": 0.9},
]


def races(inputs: Inputs) -> Iterator[Race]:
    module, lines = inputs.bundled, inputs.lines("everyday", 256)
    ours = Translator(module, threads=1)
    yield Race(
        "`translate`",
        batched(rivals.decoder(module, DecodingOptions()), lines, "PyTorch without it"),
        {_named(each): uncompared(texts, ours, lines, **each) for each in _OURS_ONLY},
    )
    for each in _ON_BOTH_SIDES:
        yield decoding(_named(each), module, lines, **each)
    for each in _SAMPLED:
        yield Race(
            "`translate`",
            batched(rivals.decoder(module, DecodingOptions(**each)), lines),
            {_named(each): uncompared(texts, ours, lines, **each)},
        )
    lines = lines[::2]
    yield Race(
        "`translate`",
        batched(rivals.Blending(module, module, None), lines),
        {
            "an ensemble of two": functools.partial(
                texts, Translator([module] * 2, threads=1), lines
            )
        },
    )
    lm = random_model(
        preset_config("lm", module.config.decoder.vocab_size), module.target_tokenizer
    )
    lm.decoder.embedding.weight = module.decoder.embedding.weight
    lm.decoder.output.weight, lm.decoder.output.bias = module.decoder.output.parameters()
    yield Race(
        "`translate`",
        batched(rivals.Blending(module, lm, 0.1), lines),
        {"fusion with an LSTM": functools.partial(texts, Translator(threads=1, lm=lm), lines)},
    )


def protection_races(inputs: Inputs) -> Iterator[Race]:
    """Yields a race on lines in which every one has markup. PyTorch reads them without it."""
    module, lines = inputs.bundled, inputs.lines("everyday", 256)
    ours = Translator(module, threads=1)
    marked = {
        "a placeholder": [f"{{name}}, {line[0].lower()}{line[1:]}" for line in lines],
        "a word in tags": [re.sub(r"\w{4,}", r"<b>\g<0></b>", line, count=1) for line in lines],
    }
    yield Race(
        "`translate`",
        batched(rivals.decoder(module, DecodingOptions()), lines, "PyTorch without it"),
        {
            f"256 lines, each with {name}": uncompared(ours.translate, each)
            for name, each in marked.items()
        },
    )


def _named(options: dict[str, Any]) -> str:
    return ", ".join(f"`{name}`" for name in options)
