"""Times translators against each other, text in to text out."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Unpack

from pys2s.options import DecodingKeywords
from pys2s.translator import Translator

# Takes lines and a batch size, or None for its own choice.
Translate = Callable[[Sequence[str], Any], list[str]]


class Contender(NamedTuple):
    """A translate function to time, and the batch sizes to try it with."""

    translate: Translate
    batch_sizes: Sequence[int | None] = (None,)


class Measurement(NamedTuple):
    """A contender's throughput at its best batch size, its latency and its outputs."""

    sentences_per_second: float
    batch_size: int | None
    latency: float  # mean seconds for one sentence at a time
    outputs: list[str]


def native(translator: Translator, **options: Unpack[DecodingKeywords]) -> Contender:
    """Returns a contender that runs the translator.

    Like the baselines, it decodes every line as it is, even a repeated one.
    """
    source = translator.model.source_tokenizer
    assert source

    def translate(lines: Sequence[str], batch_size: int | None) -> list[str]:
        ids = source.encode(lines, translator.threads)
        results = translator.translate_batch(ids, **options | {"max_batch_size": batch_size})
        return [result.text for result in results]

    return Contender(translate, (options.get("max_batch_size"),))


def measure(
    contenders: dict[str, Contender],
    lines: Sequence[str],
    singles: int,
    rounds: int = 2,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Measurement]:
    """Times each contender on all the lines, and on `singles` of them one at a time.

    The best round counts. They take turns, so that a slow spell of the machine hits them all.
    `say` is told what is being timed.
    """
    sizes: dict[str, int | None] = {}
    batched: dict[str, list[float]] = {}
    for name, contender in contenders.items():
        say(f"warming up {name}")
        sizes[name], seconds = _best_batch_size(contender, lines)
        batched[name] = [seconds]
    alone = [[line] for line in lines[:: max(1, len(lines) // singles)][:singles]]
    single: dict[str, list[float]] = {name: [] for name in contenders}
    outputs = {}
    for number in range(rounds):
        for name, (translate, _) in contenders.items():
            say(f"timing {name}, round {number + 1} of {rounds}")
            seconds, outputs[name] = _time(translate, [lines], sizes[name])
            batched[name].append(seconds)
            single[name].append(_time(translate, alone, 1)[0])
    return {
        name: Measurement(
            len(lines) / min(batched[name]),
            sizes[name],
            min(single[name]) / len(alone),
            outputs[name],
        )
        for name in contenders
    }


def table(results: dict[str, Measurement]) -> list[list[str]]:
    """Returns a header and a row for each contender, with speed-ups over the first."""
    base = next(iter(results.values()))
    rows = [["decoder", "sentences/s", "speed-up", "ms alone", "speed-up", "identical"]]
    for name, result in results.items():
        rows.append(
            [
                name + (f", batches of {result.batch_size}" if result.batch_size else ""),
                format_rate(result.sentences_per_second),
                f"{result.sentences_per_second / base.sentences_per_second:.1f}×",
                f"{result.latency * 1000:.2f}",
                f"{base.latency / result.latency:.1f}×",
                f"{identical_share(result.outputs, base.outputs):.2%}",
            ]
        )
    return rows


def format_rate(rate: float) -> str:
    """Formats a rate with three significant digits or more."""
    return f"{rate:,.0f}" if rate >= 99.95 else f"{rate:#.3g}"


def identical_share(outputs: Sequence[str], others: Sequence[str]) -> float:
    return sum(a == b for a, b in zip(outputs, others, strict=True)) / len(outputs)


def _best_batch_size(contender: Contender, lines: Sequence[str]) -> tuple[int | None, float]:
    """Returns the contender's fastest batch size, and its seconds. Trying them also warms it up."""
    contender.translate(lines[:1], 1)
    seconds = {size: _time(contender.translate, [lines], size)[0] for size in contender.batch_sizes}
    best = min(seconds, key=seconds.__getitem__)
    return best, seconds[best]


def _time(
    translate: Translate, calls: Iterable[Sequence[str]], batch_size: int | None
) -> tuple[float, list[str]]:
    """Returns the seconds that the calls took, and all their outputs."""
    began = time.perf_counter()
    outputs = [text for lines in calls for text in translate(lines, batch_size)]
    return time.perf_counter() - began, outputs
