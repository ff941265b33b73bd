"""CTC decoders at beam 16, on wav2vec2's emissions for AN4's test clips."""

import functools
import importlib
import io
import itertools
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from transformers import AutoProcessor, Wav2Vec2ForCTC

import pys2s
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, uncompared
from pys2s.tasks.statistical.kneser_ney import estimate_arpa
from pys2s.text.lines import read_lines

NAME = "facebook/wav2vec2-base-960h"
CACHE = Path("build/emissions.npz")
BEAM = 16

# Gives the best ids for one clip's log-probabilities.
Search = Callable[[np.ndarray], list[int]]


def races(inputs: Inputs) -> Iterator[Race]:
    processor = AutoProcessor.from_pretrained(NAME)
    clips = emissions(inputs.data / "speech", processor)
    labels = processor.tokenizer.convert_ids_to_tokens(range(clips[0].shape[1]))
    words = [text.split() for _, text in listed_clips(inputs.data / "speech", "train")]
    lm = pys2s.NgramModel(estimate_arpa(words, 2))

    def ours(**options: Any) -> list[str]:
        found = pys2s.ctc_beam_search(clips, None, 0, BEAM, labels=labels, threads=1, **options)
        return [best[0].text for best in found]

    decoder = importlib.import_module("pyctcdecode").build_ctcdecoder(labels)

    def python() -> list[str]:
        return [decoder.decode(clip, beam_width=BEAM) for clip in clips]

    yield Race(
        "`ctc_beam_search`",
        {"pyctcdecode, without a language model": python},
        {"130 clips, every label, with bigrams": uncompared(ours, lm=lm)},
    )
    for cut in (0, 0.001, 0.03):
        case = f"130 clips, labels from {cut}" if cut else "130 clips, every label"
        run = functools.partial(ours, min_probability=cut)
        search = flashlight_search(len(labels), 0, BEAM, prunes=cut > 0)
        yield Race(
            "`ctc_beam_search`",
            {
                "flashlight-text": functools.partial(_texts, search, clips, labels),
                "pyctcdecode": python,
            },
            {case: run},
            rounds=4 if cut else 0,
        )


def emissions(folder: Path, processor: Any) -> list[np.ndarray]:
    """Returns wav2vec2's log-probabilities for each test clip, cached on disk."""
    if not CACHE.exists():
        model, clips = Wav2Vec2ForCTC.from_pretrained(NAME).requires_grad_(False), []
        with tarfile.open(folder / "an4.tar.gz") as archive:
            for name, _ in listed_clips(folder, "test"):
                member: Any = archive.extractfile(name)
                samples, rate = soundfile.read(io.BytesIO(member.read()))
                inputs = processor(samples, sampling_rate=rate, return_tensors="pt")
                clips.append(model(**inputs).logits[0].log_softmax(1).numpy())
        CACHE.parent.mkdir(exist_ok=True)
        np.savez(CACHE, *clips)
    return list(np.load(CACHE).values())


def flashlight_search(labels: int, blank: int, beam: int, prunes: bool) -> Search:
    """Returns flashlight-text's search. If it `prunes`, it tries four labels at each step."""
    text: Any = importlib.import_module("flashlight.lib.text.decoder")
    tokens, threshold = (4, 5.0) if prunes else (labels, 25.0)
    options = text.LexiconFreeDecoderOptions(
        beam, tokens, threshold, 0, 0, True, text.CriterionType.CTC
    )
    decoder = text.LexiconFreeDecoder(options, text.ZeroLM(), blank, blank, [])

    def search(log_probs: np.ndarray) -> list[int]:
        found = decoder.decode(log_probs.ctypes.data, *log_probs.shape)
        path = max(found, key=lambda hypothesis: hypothesis.score).tokens
        return [id for id, _ in itertools.groupby(path) if id != blank]

    return search


def _texts(search: Search, clips: list[np.ndarray], labels: list[str]) -> list[str]:
    return [_spaced("".join(labels[id] for id in search(clip))) for clip in clips]


def _spaced(text: str) -> str:
    return " ".join(text.replace("|", " ").split())


def listed_clips(folder: Path, split: str) -> list[list[str]]:
    """Returns the file name and the words of each clip in a split of AN4."""
    return [line.split("\t") for line in read_lines(folder / f"an4.{split}.tsv.gz")]
