"""The quality and speed of a model for captions or speech, on a list of files and their texts."""

import argparse
import functools
import re
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import torch

import pys2s
from benchmarks.common import best_seconds, markdown
from pys2s.evaluation.quality import corpus_bleu
from pys2s.model.folder import Model
from pys2s.nn import Seq2Seq
from pys2s.speed.baseline import TorchDecoder
from pys2s.tasks.captions.captioner import LENGTH_LIMIT, OPTIONS
from pys2s.tasks.file_lists import read_list, references_by_file
from pys2s.tasks.speech.audio import read_clip
from pys2s.training.corpus import Pair

TIMED_PHOTOS, LIMIT = 256, LENGTH_LIMIT


def bare(lines: list[str]) -> list[str]:
    """Returns the lines in lower case, without punctuation."""
    return [" ".join(re.findall(r"[\w'-]+", line.lower())) for line in lines]


def captions(model: Model, pairs: list[Pair]) -> None:
    """Prints a captioning model's BLEU, and its speed beside PyTorch's."""
    files, references = references_by_file(pairs)
    captioner = pys2s.Captioner(model, threads=1)
    network, tokenizer = captioner.network, model.target_tokenizer
    assert tokenizer
    features = np.stack(network.cached_features(list(map(Path, files)), None, lambda *_: None))
    texts = [result.text for result in captioner.decode(features)]
    scores = [
        ["sacreBLEU, 13a, cased", f"{corpus_bleu(texts, references):.1f}"],
        [
            "lower case, without punctuation",
            f"{corpus_bleu(bare(texts), list(map(bare, references)), 'none'):.1f}",
        ],
    ]
    print(markdown([["tokenisation", "BLEU-4"], *scores]))

    some = features[:TIMED_PHOTOS].astype(np.float32)
    baseline = TorchDecoder(Seq2Seq.from_model(model), pys2s.DecodingOptions(**OPTIONS))
    outputs: list[str] = []

    @torch.inference_mode()
    def with_pytorch(size: int) -> None:
        batches: Any = np.split(some, len(some) // size)
        rows = [ids for each in batches for ids in baseline.search(each, [LIMIT] * size).tolist()]
        outputs[:] = tokenizer.decode([[id for id in ids if id >= 0] for ids in rows])

    runs: dict[str, Any] = {
        f"PyTorch, batches of {size}": functools.partial(with_pytorch, size) for size in (32, 64)
    }
    for kind in ("default", "int8"):
        decode = pys2s.Captioner(model, compute_type=kind, threads=1).decode
        runs[f"pys2s {kind}"] = functools.partial(decode, some)
    seconds = best_seconds(list(runs.values()), rounds=2)
    rows = [
        [name, f"{len(some) / each:,.0f}", f"{min(seconds[:2]) / each:.1f}×"]
        for name, each in zip(runs, seconds, strict=True)
    ]
    print(markdown([["from features", "captions/s", "speed-up"], *rows]))
    print(f"identical to PyTorch's: {sum(map(str.__eq__, outputs, texts))} of {len(some)}")
    (whole,) = best_seconds([functools.partial(captioner.caption, files[:32])], rounds=1)
    print(f"from files: {32 / whole:.0f} a second")


def speech(model: Model, pairs: list[Pair]) -> None:
    """Prints the word error rate and speed of each of a speech model's heads."""
    transcriber = pys2s.Transcriber(model, threads=1)
    files, texts, _ = zip(*pairs, strict=True)
    length = sum(len(samples) / rate for samples, rate in map(read_clip, files))
    assert model.config.audio
    heads: Any = ["both", "ctc", "attention"] if 0 < model.config.audio.ctc_weight < 1 else [None]
    rows = [["head", "word error rate", "clips right", "times real time"]]
    for head in heads:
        run = functools.partial(transcriber.transcribe, list(files), head)
        found = [result.text for result in transcriber.transcribe(list(files), head)]
        right = sum(map(str.__eq__, found, texts)) / len(texts)
        speed = length / best_seconds([run], rounds=1)[0]
        rows.append(
            [str(head), f"{jiwer.wer(list(texts), found):.1%}", f"{right:.1%}", f"{speed:,.0f}"]
        )
    print(markdown(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("list", type=Path)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = Model.load(arguments.model)
    pairs = read_list(arguments.list, arguments.folder, "utf-8", print)
    if model.config.image:
        captions(model, pairs)
    else:
        speech(model, pairs)


if __name__ == "__main__":
    main()
