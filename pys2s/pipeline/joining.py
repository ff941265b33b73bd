"""Makes a line's translation from those of the sentences that the model read."""

import dataclasses
import difflib
import itertools
from typing import Any

import numpy as np

from pys2s.results import Hypothesis, Translation
from pys2s.text.carrying import MaskedSentence


def restore(translation: Translation, sentence: str, masked: MaskedSentence) -> Translation:
    """Returns the translation with the carried text put back, and alignments renumbered."""
    hypotheses = []
    for hypothesis in translation.hypotheses:
        text = masked.restore(hypothesis.text)
        alignment = hypothesis.alignment
        if alignment:
            sources = _moved_words(masked.source, sentence)
            targets = _moved_words(hypothesis.text, text)
            alignment = [(sources.get(s, s), targets.get(t, t)) for s, t in alignment]
        hypotheses.append(dataclasses.replace(hypothesis, text=text, alignment=alignment))
    restored = Translation.of(hypotheses)
    restored.unplaced = len(masked.left_out)
    return restored


def join(parts: list[Translation], sentences: list[str]) -> Translation:
    """Joins the translations of a line's sentences into one hypothesis, summing their scores."""
    text = " ".join(part.text for part in parts if part.text)
    truncated = any(part.truncated for part in parts)
    joined = Translation(text, (parts, sentences, text), _join_hypotheses, truncated)
    joined.unplaced = sum(part.unplaced for part in parts)
    return joined


def _join_hypotheses(unjoined: tuple[list[Translation], list[str], str]) -> list[Hypothesis]:
    """Concatenates each part's best hypothesis. The attention becomes block-diagonal."""
    translations, sentences, text = unjoined
    sentences = [s for s, part in zip(sentences, translations, strict=True) if part.hypotheses]
    if not (parts := [part.hypotheses[0] for part in translations if part.hypotheses]):
        return []

    def chain(name: str) -> list[Any]:
        return [item for part in parts for item in getattr(part, name)]

    joined = Hypothesis(
        text,
        chain("tokens"),
        chain("ids"),
        chain("token_log_probs"),
        sum(part.score for part in parts),
        sum(part.log_prob for part in parts),
        any(part.truncated for part in parts),
    )
    if blocks := [part.attention for part in parts if part.attention is not None]:
        corners = np.cumsum([(0, 0), *(block.shape for block in blocks)], 0)
        joined.attention = np.zeros(corners[-1], np.float32)
        for block, (row, column) in zip(blocks, corners, strict=False):
            joined.attention[row:, column:][: len(block), : block.shape[1]] = block
    if parts[0].alignment is not None:
        starts = (_word_offsets(sentences), _word_offsets([part.text for part in parts]))
        joined.alignment = [
            (source + s, target + t)
            for part, source, target in zip(parts, *starts, strict=False)
            for s, t in part.alignment or ()
        ]
    return [joined]


def _word_offsets(texts: list[str]) -> list[int]:
    """Returns how many words come before each text, and last their total."""
    return [0, *itertools.accumulate(len(text.split()) for text in texts)]


def _moved_words(old: str, new: str) -> dict[int, int]:
    """Maps the index of each word of `old` to the index of its counterpart in `new`."""
    edits = difflib.SequenceMatcher(None, old.split(), new.split(), autojunk=False).get_opcodes()
    return {
        word: max(0, min(first + word - start, last - 1))
        for _, start, end, first, last in edits
        for word in range(start, end)
    }
