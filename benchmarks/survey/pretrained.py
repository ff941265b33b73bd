"""The Hub's models beside CTranslate2, which gets tokens and so is spared the work on text."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import pretrained
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, Run
from pys2s import DecodingOptions, Translator
from pys2s.speed import peers

_LINES, _SINGLES = 16, 2


def races(inputs: Inputs) -> Iterator[Race]:
    english, french = (inputs.lines("TED", _LINES, language) for language in ("en", "fr"))
    to_french = DecodingOptions(target_language="fr", beam_size=4)
    yield from _races("t5-small", pretrained.T5_SMALL, english, to_french)
    yield from _races("flan-t5-small", "google/flan-t5-small", english, to_french)
    # Seeded weights never choose to stop, nor do they copy a protected span.
    forced = DecodingOptions(
        beam_size=4, min_decoding_length=20, max_decoding_length=20, protect=False
    )
    yield from _races("OPUS-MT's shape", pretrained.seeded_opus(inputs.folder), french, forced)


def _races(
    name: str, source: str | Path, lines: list[str], options: DecodingOptions
) -> Iterator[Race]:
    """Yields a batch and single lines, in `default` beside float32 and in int8 beside int8."""
    model = pretrained.load(source)
    search = peers.Search(model, options, lines)
    contenders = peers.ctranslate2_contenders(search, pretrained.conversion_folder(source), 1)
    keywords: Any = search.options.changed() | {"split_sentences": False}
    singles = lines[:: _LINES // _SINGLES]
    for our_type, their_type in (("default", "float32"), ("int8", "int8")):
        translator = Translator(model, compute_type=our_type, threads=1)
        rival = f"CTranslate2 {their_type}"
        theirs = contenders[rival].translate
        for case, used, size in (("lines", lines, _LINES), ("lines, one at a time", singles, 1)):
            ours: Run = functools.partial(_in_calls, translator, used, size, keywords)
            yield Race(
                "`translate`",
                {rival: functools.partial(theirs, used, size)},
                {f"{name} in `{our_type}`, {len(used)} TED {case}": ours},
                rounds=1,
            )


def _in_calls(translator: Translator, lines: list[str], size: int, keywords: Any) -> list[str]:
    calls = (lines[first : first + size] for first in range(0, len(lines), size))
    return [result.text for call in calls for result in translator.translate(call, **keywords)]
