"""`Translator` on many texts, beams and architectures."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks import rivals
from benchmarks.models import LARGE_STEPS, large_model, random_model, with_cells
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, Run, uncompared
from pys2s import DecodingOptions, Tokenizer, Translator
from pys2s.model.presets import memory_config
from pys2s.nn import Seq2Seq, preset_config
from pys2s.options import AS_WRITTEN
from pys2s.speed.baseline import TorchDecoder
from pys2s.speed.samples import random_sentences
from pys2s.training.vocabulary import SPECIAL_TOKENS

_BATCH_ROWS = (40, 80, 160, 320, 640)


def batched(decoder: TorchDecoder, lines: list[str], name: str = "PyTorch") -> dict[str, Run]:
    """Returns a run of the PyTorch decoder for each of several batch sizes."""
    beam = 1 if isinstance(decoder, rivals.OnePath) else decoder.options.beam_size
    sizes = {min(len(lines), max(1, rows // beam)) for rows in _BATCH_ROWS}
    return {
        f"{name}, batches of {size}": functools.partial(decoder.translate, lines, size)
        for size in sizes
    }


def texts(translator: Translator, lines: list[str], **options: Any) -> list[str]:
    return [result.text for result in translator.translate(lines, **AS_WRITTEN | options)]


def decoding(case: str, module: Seq2Seq, lines: list[str], **options: Any) -> Race:
    """Returns the race of translating all the lines in batches."""
    theirs = rivals.decoder(module, DecodingOptions(**options))
    ours = functools.partial(texts, Translator(module, threads=1), lines, **options)
    return Race("`translate`", batched(theirs, lines), {case: ours})


def one_at_a_time(case: str, module: Seq2Seq, lines: list[str], **options: Any) -> Race:
    """Returns the race of translating the lines with one call each."""
    theirs, ours = rivals.decoder(module, DecodingOptions(**options)), Translator(module, threads=1)
    return Race(
        "`translate`",
        {"PyTorch": functools.partial(theirs.translate, lines, 1)},
        {
            f"{case}, one at a time": lambda: [
                ours.translate(line, **AS_WRITTEN | options).text for line in lines
            ]
        },
    )


def text_races(inputs: Inputs) -> Iterator[Race]:
    """Yields races of the bundled model on several texts and beam sizes."""
    bundled = inputs.bundled
    for name, count in (("everyday", 256), ("news", 64), ("TED", 96)):
        lines = inputs.lines(name, count)
        yield decoding(f"{count} {name} lines", bundled, lines)
        yield one_at_a_time(f"{count // 8} {name} lines", bundled, lines[::8])
    lines = inputs.lines("everyday", 256)
    int8 = Translator(bundled, "cpu", "int8", 1)
    yield Race(
        "`translate`",
        batched(TorchDecoder(rivals.quantized(bundled), DecodingOptions()), lines, "PyTorch int8"),
        {"256 everyday lines in `int8`": functools.partial(texts, int8, lines)},
    )
    assert bundled.source_tokenizer
    pieces = bundled.source_tokenizer.tokens
    words = [token[1:] for token in pieces if token[0] == "▁" and token[1:].isalpha()][:512]
    yield decoding("512 lines of 1 token", bundled, words)
    yield one_at_a_time("64 lines of 1 token", bundled, words[:64])
    for beam, count in ((1, 1024), (12, 128), (100, 16)):
        lines = inputs.lines("everyday", count)
        yield decoding(f"beam {beam}, {count:,} lines", bundled, lines, beam_size=beam)
    lines = inputs.lines("everyday", 64)
    yield one_at_a_time("beam 1, 64 lines", bundled, lines, beam_size=1)
    ours = Translator(bundled, threads=1)
    yield Race(
        "`generate_tokens`",
        {
            "PyTorch": uncompared(
                rivals.OnePath(bundled, DecodingOptions(beam_size=1)).translate, lines, 1
            )
        },
        {"64 lines": lambda: [list(ours.generate_tokens(line)) for line in lines]},
    )
    for name, count in (("everyday", 1024), ("news", 256)):
        sides = inputs.pairs(name, count)
        yield Race(
            "`score`",
            _by_size(
                (32, 64, 128),
                lambda size, sides=sides: uncompared(rivals.score, bundled, *sides, size),
            ),
            {f"{count:,} {name} pairs": uncompared(ours.score, *sides)},
        )


def model_races(inputs: Inputs) -> Iterator[Race]:
    """Yields races of imported models and of random ones of other architectures."""
    german = inputs.lines("Multi30k", 128, "de")
    for toolkit, case in (
        ("joeynmt", "JoeyNMT's GRU"),
        ("marian", "Marian's conditional GRU"),
        ("opennmt", "OpenNMT-py's 2-layer LSTM"),
    ):
        yield decoding(f"{case}, 128 lines", inputs.imported(toolkit), german)

    news = [line[:120] for line in inputs.lines("news", 32)]
    letters = Tokenizer("characters", [*SPECIAL_TOKENS, *sorted(set("".join(news)))])
    for score in ("additive", "dot"):
        config = preset_config("luong", len(letters.tokens), score=score)
        case = f"characters, {score} attention, 32 lines"
        yield decoding(case, random_model(config, letters), news, max_decoding_length=100)
        module = random_model(preset_config("luong", 6000, score=score))
        case = f"2 lines of 500 tokens in and out, {score} attention"
        yield decoding(case, module, made_up(module, 2, 500, 500), max_decoding_length=500)

    deep = with_cells(preset_config("luong", 8000, 512, 512), cell="lstm", layers=4)
    for case, module in (
        ("4-layer LSTM, 512 wide", random_model(deep)),
        ("LSTM without attention", random_model(preset_config("sutskever", 8000))),
        ("vocabulary of 50,000", large_model(256, 50_000)),
        ("vocabulary of 32,000, 512 wide", large_model(512)),
    ):
        lines = made_up(module, 16)
        yield decoding(f"{case}, 16 lines", module, lines, max_decoding_length=LARGE_STEPS)
        yield one_at_a_time(f"{case}, 2 lines", module, lines[:2], max_decoding_length=LARGE_STEPS)
    yield _own_encoder()


def made_up(module: Seq2Seq, count: int, shortest: int = 10, longest: int = 30) -> list[str]:
    """Returns random sentences in the model's source vocabulary."""
    assert module.source_tokenizer
    return random_sentences(module.source_tokenizer, count, shortest, longest)


def _own_encoder() -> Race:
    """Returns the race of decoding from the output of a caller's encoder."""
    module = random_model(memory_config(3000, 256, 256, 384, attends=True))
    memory = np.random.default_rng(0).normal(size=(128, 25, 384)).astype(np.float32)
    theirs: Any = TorchDecoder(module, DecodingOptions())
    theirs.encode = lambda part: module.attach(part, torch.ones(part.shape[:2], dtype=torch.bool))

    @torch.inference_mode()
    def search(size: int) -> list[list[int]]:
        parts = torch.from_numpy(memory).split(size)
        return torch.cat([theirs.search(part, [12] * size) for part in parts]).tolist()

    decode = functools.partial(Translator(module, threads=1).decode, max_decoding_length=12)
    return Race(
        "`decode`",
        _by_size((32, 64), lambda size: functools.partial(search, size)),
        {"128 memories of 25 × 384": lambda: [each.hypotheses[0].ids for each in decode(memory)]},
    )


def _by_size(sizes: Sequence[int], run: Any) -> dict[str, Run]:
    return {f"PyTorch, batches of {size}": run(size) for size in sizes}
