"""The word error rate of CTC's defaults on AN4's test set, with and without a language model."""

import argparse
import random
from pathlib import Path

import jiwer
from transformers import AutoProcessor

import pys2s
from benchmarks.common import markdown
from benchmarks.survey.ctc import NAME, emissions, listed_clips
from pys2s.tasks.statistical.kneser_ney import estimate_arpa

_SEEDS = range(12)
_ORDER = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with data/speech")
    folder = parser.parse_args().shared / "data" / "speech"
    processor = AutoProcessor.from_pretrained(NAME)
    clips = emissions(folder, processor)
    labels = processor.tokenizer.convert_ids_to_tokens(range(clips[0].shape[1]))
    references = [text for _, text in listed_clips(folder, "test")]
    sentences = [text.split() for _, text in listed_clips(folder, "train")]

    def error_rate(training_text: list[list[str]] | None) -> float:
        lm = pys2s.NgramModel(estimate_arpa(training_text, _ORDER)) if training_text else None
        found = pys2s.ctc_beam_search(clips, labels=labels, lm=lm)
        return jiwer.wer(references, [best[0].text for best in found])

    lacking = [error_rate(without_a_third_of_the_words(sentences, seed)) for seed in _SEEDS]
    rows = [
        ["language model", "word error rate"],
        ["none", f"{error_rate(None):.1%}"],
        ["complete", f"{error_rate(sentences):.1%}"],
        ["lacking a third of the words", f"{min(lacking):.1%} to {max(lacking):.1%}"],
    ]
    print(markdown(rows))


def without_a_third_of_the_words(sentences: list[list[str]], seed: int) -> list[list[str]]:
    words = sorted({word for sentence in sentences for word in sentence})
    dropped = set(random.Random(seed).sample(words, len(words) // 3))
    return [[word for word in sentence if word not in dropped] for sentence in sentences]


if __name__ == "__main__":
    main()
