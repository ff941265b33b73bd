"""How the time grows when one side of the job is ten times as large."""

import functools
from typing import Any

from benchmarks.common import best_seconds
from benchmarks.models import large_model
from benchmarks.survey.translator import made_up, texts
from pys2s import Translator

_USUAL = {"source": 25, "output": 25, "beam": 5, "vocabulary": 6000}
_CASES: list[tuple[str, tuple[str, ...], dict[str, Any]]] = [
    ("source length", ("source",), {}),
    ("output length", ("output",), {}),
    ("output length, with `no_repeat_ngram_size`", ("output",), {"no_repeat_ngram_size": 3}),
    ("output length, with `repetition_penalty`", ("output",), {"repetition_penalty": 1.2}),
    ("both lengths; attention grows 100×", ("source", "output"), {}),
    ("beam", ("beam",), {}),
    ("beam, with `required_phrases`", ("beam",), {"required_phrases": ["w70 w71"]}),
    ("vocabulary", ("vocabulary",), {}),
]


def table() -> list[list[str]]:
    """Returns a row for each case, with its time at the usual and the tenfold size."""
    rows = [["ten times the", "usual, ms", "tenfold, ms", "growth"]]
    for case, sides, options in _CASES:
        larger = _USUAL | {side: 10 * _USUAL[side] for side in sides}
        usual, tenfold = best_seconds([_job(**sizes, **options) for sizes in (_USUAL, larger)])
        rows.append(
            [case, f"{usual * 1000:,.0f}", f"{tenfold * 1000:,.0f}", f"{tenfold / usual:.1f}×"]
        )
    return rows


def _job(source: int, output: int, beam: int, vocabulary: int, **options: Any) -> Any:
    module = large_model(256, vocabulary)
    options |= {"beam_size": beam, "max_decoding_length": output}
    lines = made_up(module, 32, source, source)
    return functools.partial(texts, Translator(module, threads=1), lines, **options)
