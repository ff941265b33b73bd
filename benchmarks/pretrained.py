"""Pretrained Transformers on one pinned thread, beside CTranslate2 at its best batch size.

All contenders get the same tokens, beam and length limit, and take turns. CTranslate2's conversions
and the seeded model are kept in build/pretrained.
"""

import argparse
import functools
import json
import os
import platform
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import chart
from benchmarks.common import markdown, median_of_runs
from pys2s import DecodingOptions, Translator
from pys2s.devices.hardware import instruction_set
from pys2s.model.ensemble import open_model
from pys2s.model.pretrained import PretrainedModel
from pys2s.model.storage import new_folder
from pys2s.speed import peers, timing
from pys2s.text.lines import read_lines

BUILD = Path("build/pretrained")
T5_SMALL = "google-t5/t5-small"
OUR_TYPES = ("float32", "default", "int8")
OPUS_VOCABULARY = 59_514
# Each of our compute types, and the type of CTranslate2 that it is compared with.
_PAIRS = (("float32", "float32"), ("default", "float32"), ("default", "int8"), ("int8", "int8"))
_CHART_TITLES = {"t5-beam-4": "t5-small", "opus-shape": "OPUS-MT's shape, with seeded weights"}


class Case(NamedTuple):
    """A model, what it is given, and how many times it is timed."""

    model: str | Path
    lines: list[str]
    options: DecodingOptions
    singles: int
    rounds: int


def news(shared: Path, count: int, side: str = "en", pair: str = "de") -> list[str]:
    """Returns lines from all over newstest2014. One count picks the same lines of each side."""
    lines = _all_news(shared, side, pair)
    return lines[:: max(1, len(lines) // count)][:count]


def _all_news(shared: Path, side: str, pair: str) -> list[str]:
    return read_lines(shared / f"data/wmt-news/{pair}-en/newstest2014.{side}.gz")


def articles(shared: Path, count: int, words: int) -> list[str]:
    """Returns texts of at least `words` words, made of consecutive news lines."""
    lines = iter(_all_news(shared, "en", "de"))
    texts = []
    for _ in range(count):
        text: list[str] = []
        while len(text) < words:
            text += next(lines).split()
        texts.append(" ".join(text))
    return texts


def load(model: str | Path) -> PretrainedModel:
    loaded = open_model(model)
    assert isinstance(loaded, PretrainedModel)
    return loaded


def conversion_folder(model: str | Path) -> Path:
    return BUILD / f"ctranslate2-{Path(model).name}"


def cpu_name() -> str:
    """Returns the CPU's name, and the kernels that we run on it."""
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{found[1] if found else platform.machine()} ({instruction_set()})"


def pin(cores: int) -> None:
    """Restricts this process, and the threads and commands that it starts, to some cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])


def opus_config(vocabulary: int, eos_id: int) -> Any:
    """Returns transformers' config for OPUS-MT's base shape, whose last token is the padding."""
    import transformers

    stack = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    return transformers.MarianConfig(
        vocab_size=vocabulary,
        d_model=512,
        **{f"{side}_{name}": stack[name] for side in ("encoder", "decoder") for name in stack},
        activation_function="swish",
        max_position_embeddings=512,
        scale_embedding=True,
        pad_token_id=vocabulary - 1,
        decoder_start_token_id=vocabulary - 1,
        eos_token_id=eos_id,
        forced_eos_token_id=None,
    )


def seeded_opus(shared: Path) -> Path:
    """Returns a folder with seeded weights in OPUS-MT's base shape, and a real tokenizer."""
    folder, fixture = BUILD / "opus-mt-shape", shared / "fixtures/opus-mt-fr-en"
    if folder.exists():
        return folder
    import torch
    import transformers

    ids = json.loads((fixture / "vocab.json").read_bytes())
    # The fixture's vocabulary is smaller. Marian's padding must stay the last token.
    tokens = [token for token in sorted(ids, key=ids.get) if token != "<pad>"]
    tokens += [f"▁unused{i}" for i in range(len(tokens), OPUS_VOCABULARY - 1)] + ["<pad>"]
    config = opus_config(len(tokens), tokens.index("</s>"))
    torch.manual_seed(0)
    with new_folder(folder) as draft:
        transformers.MarianMTModel(config).save_pretrained(draft)
        for name in ("source.spm", "target.spm", "tokenizer_config.json"):
            shutil.copyfile(fixture / name, draft / name)
        (draft / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    return folder


def _t5(arguments: argparse.Namespace, beam_size: int) -> Case:
    options = DecodingOptions(source_language="en", target_language="de", beam_size=beam_size)
    lines = news(arguments.shared, arguments.sentences)
    return Case(T5_SMALL, lines, options, arguments.singles, arguments.rounds)


def _opus(arguments: argparse.Namespace) -> Case:
    # Seeded weights never choose to stop.
    length = arguments.forced_length
    options = DecodingOptions(beam_size=4, min_decoding_length=length, max_decoding_length=length)
    lines = news(arguments.shared, arguments.sentences, "fr", "fr")
    return Case(seeded_opus(arguments.shared), lines, options, arguments.singles, arguments.rounds)


def _bart(arguments: argparse.Namespace) -> Case:
    lines = articles(arguments.shared, arguments.articles, arguments.article_words)
    options = DecodingOptions(max_decoding_length=arguments.summary_length)
    return Case("facebook/bart-large-cnn", lines, options, 1, arguments.article_rounds)


CASES: dict[str, Callable[[argparse.Namespace], Case]] = {
    "t5-beam-4": lambda arguments: _t5(arguments, 4),
    "t5-beam-1": lambda arguments: _t5(arguments, 1),
    "opus-shape": _opus,
    "bart": _bart,
}


def measure(case: Case) -> dict[str, timing.Measurement]:
    """Times CTranslate2 and pys2s in each of their types."""
    model = load(case.model)
    search = peers.Search(model, case.options, case.lines)
    contenders = peers.ctranslate2_contenders(search, conversion_folder(case.model), threads=1)
    for kind in OUR_TYPES:
        contenders[f"pys2s {kind}"] = search.ours(Translator(model, compute_type=kind, threads=1))
    return timing.measure(contenders, case.lines, case.singles, case.rounds)


def ratios(results: dict[str, timing.Measurement]) -> list[list[str]]:
    """Returns a row for each pair of types: how much faster we are, batched and one at a time."""
    rows = []
    for our_type, their_type in _PAIRS:
        ours, theirs = results[f"pys2s {our_type}"], results[f"CTranslate2 {their_type}"]
        batched = ours.sentences_per_second / theirs.sentences_per_second
        alone = theirs.latency / ours.latency
        rows.append([f"`{our_type}`", their_type, f"{batched:.2f}×", f"{alone:.2f}×"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="has data/wmt-news and fixtures/opus-mt-fr-en")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sentences", type=int, default=32)
    parser.add_argument("--singles", type=int, default=4, help="sentences timed one at a time")
    parser.add_argument("--rounds", type=int, default=2, help="after the batch sizes are tried")
    parser.add_argument("--runs", type=int, default=3, help="each figure is their median")
    parser.add_argument("--forced-length", type=int, default=28, help="of the seeded outputs")
    parser.add_argument("--articles", type=int, default=2)
    parser.add_argument("--article-words", type=int, default=300)
    parser.add_argument("--article-rounds", type=int, default=1)
    parser.add_argument("--summary-length", type=int, help="most tokens; by default, the model's")
    parser.add_argument("--chart", type=Path, help="where to draw the rates at beam 4")
    arguments = parser.parse_args()
    pin(1)
    print(f"One thread of {cpu_name()}\n")
    summary = [["model", "ours", "theirs", "batched", "one at a time"]]
    panels = {}
    for name in arguments.only:
        case = CASES[name](arguments)
        results = median_of_runs(functools.partial(measure, case), arguments.runs)
        print(
            f"### {name}, {len(case.lines)} inputs\n\n{markdown(timing.table(results))}", flush=True
        )
        summary += [[name, *row] for row in ratios(results)]
        if name in _CHART_TITLES:
            panels[_CHART_TITLES[name]] = {
                contender: each.sentences_per_second for contender, each in results.items()
            }
    print(markdown(summary))
    if arguments.chart:
        title = f"Sentences a second at beam 4, on one core ({instruction_set().upper()})"
        chart.draw(arguments.chart, title, panels)


if __name__ == "__main__":
    main()
