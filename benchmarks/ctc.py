"""CTC decoders on wav2vec2's emissions, on one thread. The peers are installed by hand:

pip install flashlight-text fast-ctc-decode pygtrie && pip install --no-deps pyctcdecode
"""

import argparse
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
from transformers import AutoProcessor, Wav2Vec2ForCTC

import pys2s
from benchmarks.common import best_seconds, markdown
from pys2s.tasks.audio import read_clip
from pys2s.tasks.training import read_list
from pys2s.text.ngrams import estimate_arpa

NAME = "facebook/wav2vec2-base-960h"
CACHE = Path("build/emissions.npz")
BEAM = 16
# The least probability of a label that is tried.
CUTS = (0.001, 0.03)

Decoders = Iterator[tuple[str, Callable[[], list[str]]]]


def emissions(files: list[str], processor: Any) -> list[np.ndarray]:
    if not CACHE.exists():
        model, clips = Wav2Vec2ForCTC.from_pretrained(NAME).requires_grad_(False), []
        for samples, rate in map(read_clip, files):
            inputs = processor(samples, sampling_rate=rate, return_tensors="pt")
            clips.append(model(**inputs).logits[0].log_softmax(1).numpy())
        CACHE.parent.mkdir(exist_ok=True)
        np.savez(CACHE, *clips)
    return list(np.load(CACHE).values())


def peers(clips: list[np.ndarray], labels: list[str]) -> Decoders:
    """Each prunes hard, as its users would on such confident emissions."""
    decoder = importlib.import_module("pyctcdecode").build_ctcdecoder(labels)
    yield "pyctcdecode", lambda: [decoder.decode(clip, beam_width=BEAM) for clip in clips]

    fast = importlib.import_module("fast_ctc_decode").beam_search
    letters, probabilities = [label[0] for label in labels], list(map(np.exp, clips))
    for cut in CUTS:
        yield (
            f"fast-ctc-decode, cut at {cut}",
            lambda cut=cut: [
                fast(clip, letters, BEAM, cut)[0].replace("|", " ") for clip in probabilities
            ],  # type: ignore[misc]
        )

    text: Any = importlib.import_module("flashlight.lib.text.decoder")
    for tokens, threshold in ((32, 25.0), (4, 5.0)):
        options = text.LexiconFreeDecoderOptions(
            BEAM, tokens, threshold, 0, 0, True, text.CriterionType.CTC
        )
        search = text.LexiconFreeDecoder(options, text.ZeroLM(), labels.index("|"), 0, [])
        run = functools.partial(flashlight, search, clips, labels)
        yield f"flashlight-text, {tokens} labels, threshold {threshold:g}", run


def flashlight(search: Any, clips: list[np.ndarray], labels: list[str]) -> list[str]:
    paths = (
        max(search.decode(c.ctypes.data, *c.shape), key=lambda h: h.score).tokens for c in clips
    )
    return [
        "".join(labels[id] for id, _ in itertools.groupby(path) if id).replace("|", " ")
        for path in paths
    ]


def ours(clips: list[np.ndarray], labels: list[str], texts: list[str]) -> Decoders:
    def run(**options: Any) -> list[str]:
        found = pys2s.ctc_beam_search(clips, None, 0, BEAM, labels=labels, threads=1, **options)
        return [best[0].text for best in found]

    for cut in (0, *CUTS):
        yield f"pys2s, cut at {cut}", functools.partial(run, min_probability=cut)
    lm = pys2s.NgramModel(estimate_arpa(map(str.split, texts), 2))
    for cut in (0, CUTS[0]):
        yield (
            f"pys2s, with bigrams, cut at {cut}",
            functools.partial(run, min_probability=cut, lm=lm),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path, help="a list of 16 kHz clips and their words")
    parser.add_argument("train", type=Path, help="another, for the language model")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    test, train = (
        read_list(each, arguments.folder, "utf-8", print)
        for each in (arguments.test, arguments.train)
    )
    processor = AutoProcessor.from_pretrained(NAME)
    clips = emissions([pair.source for pair in test], processor)
    labels = processor.tokenizer.convert_ids_to_tokens(range(clips[0].shape[1]))
    runs = dict([*peers(clips, labels), *ours(clips, labels, [pair.target for pair in train])])
    seconds, frames = best_seconds(list(runs.values())), sum(map(len, clips))
    rows = [
        [
            name,
            f"{jiwer.wer([p.target for p in test], run()):.2%}",
            f"{frames / s:,.0f}",
            f"{seconds[0] / s:.1f}×",
        ]
        for (name, run), s in zip(runs.items(), seconds, strict=True)
    ]
    print(markdown([["decoder", "word error rate", "frames/s", "speed-up"], *rows]))


if __name__ == "__main__":
    main()
