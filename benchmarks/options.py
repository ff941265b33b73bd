"""What each decoding option costs: the bundled model, at `default` on one thread."""

import argparse
import functools
from pathlib import Path
from typing import Any

from benchmarks.common import best_seconds, markdown
from pys2s import Translator
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.nn import Seq2Seq, preset_config
from pys2s.text.lines import read_lines

OPTIONS: list[dict[str, Any]] = [
    {},
    {"patience": 2},
    {"min_decoding_length": 4},
    {"coverage_penalty": 0.2},
    {"repetition_penalty": 1.2},
    {"no_repeat_ngram_size": 3},
    {"disable_unk": True},
    {"suppress_sequences": ["Tom", "of course"]},
    {"target_prefix": "I"},
    {"replace_unknowns": True},
    {"return_alignment": True},
    {"required_phrases": ["today"]},
    {"glossary": {"voiture": "vehicle", "maison": "dwelling"}},
    {"beam_size": 1},
    {"sampling_temperature": 0.8},
    {"sampling_topk": 10},
    {"sampling_topp": 0.9},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="French sentences; the first 500 are used")
    lines, alone = read_lines(parser.parse_args().input)[:500], Translator(threads=1)
    tokenizer = alone.model.target_tokenizer
    lm = Seq2Seq(preset_config("lm", alone.model.config.decoder.vocab_size), None, tokenizer)
    runs = {
        ", ".join(f"`{name}={value!r}`" for name, value in each.items())
        or "none": functools.partial(alone.translate, lines, **each)
        for each in OPTIONS
    }
    runs["an ensemble of two"] = functools.partial(
        Translator([BUNDLED_MODEL] * 2, threads=1).translate, lines
    )
    runs["fusion with a 256-wide LSTM"] = functools.partial(
        Translator(threads=1, lm=lm).translate, lines
    )
    seconds = best_seconds(list(runs.values()))
    rows = [
        [name, f"{len(lines) / each:,.0f}", f"{each / seconds[0]:.2f}×"]
        for name, each in zip(runs, seconds, strict=True)
    ]
    print(markdown([["option", "sentences/s", "time"], *rows]))


if __name__ == "__main__":
    main()
