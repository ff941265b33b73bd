"""Makes a line's translation from those of the sentences that the model read."""

import dataclasses
import difflib
import heapq
import itertools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from pys2s.options import DecodingOptions
from pys2s.pipeline.attention import empty_hypothesis
from pys2s.protection.layout import Layout
from pys2s.protection.stand_ins import Attempt
from pys2s.results import Hypothesis, Translation


def restore(translation: Translation, attempt: Attempt) -> Translation:
    """Returns the translation with the spans put back, and alignments renumbered."""
    text = attempt.restore(translation.text)
    raw = (translation, attempt)
    return Translation(text, raw, _restore_hypotheses, translation.truncated, attempt.unplaced)


def _restore_hypotheses(unrestored: tuple[Translation, Attempt]) -> list[Hypothesis]:
    translation, attempt = unrestored
    hypotheses = []
    for hypothesis in translation.copy().hypotheses:
        text = attempt.restore(hypothesis.text)
        alignment = hypothesis.alignment
        if alignment:
            sources = _moved_words(attempt.source, attempt.sentence.text)
            targets = _moved_words(hypothesis.text, text)
            alignment = _one_for_each_word(
                [(sources.get(s, s), targets.get(t, t)) for s, t in alignment]
            )
        hypotheses.append(dataclasses.replace(hypothesis, text=text, alignment=alignment))
    return hypotheses


def join(layout: Layout, parts: list[Translation], options: DecodingOptions) -> Translation:
    """Joins the translations of a layout's sentences and its gaps. Scores are summed."""
    raw = (layout, parts, options)
    if options.num_hypotheses > 1:
        joined = Translation.of(_join_hypotheses(raw))
    else:
        text = "".join(layout.outputs([part.text for part in parts]))
        joined = Translation(text, raw, _join_hypotheses, any(part.truncated for part in parts))
    joined.unplaced = sum(part.unplaced for part in parts)
    return joined


def _join_hypotheses(
    unjoined: tuple[Layout, list[Translation], DecodingOptions],
) -> list[Hypothesis]:
    layout, parts, options = unjoined
    lists = [part.hypotheses or [empty_hypothesis(options)] for part in parts]
    choose = _independent_choices if options.sampling else _best_choices
    joined = [_concatenate(layout, each, options) for each in choose(lists, options.num_hypotheses)]
    return sorted(joined, key=lambda hypothesis: -hypothesis.score) if options.sampling else joined


def _best_choices(lists: list[list[Hypothesis]], count: int) -> list[list[Hypothesis]]:
    """Returns the `count` ways to take a hypothesis from each list that have the best total."""
    # A choice is its loss against the best, and the rank taken from each list where that is not 0.
    best: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for index, hypotheses in enumerate(lists):
        others = [
            (loss + hypotheses[0].score - hypothesis.score, ranks | {index: rank})
            for loss, ranks in best
            for rank, hypothesis in enumerate(hypotheses[1:], 1)
        ]
        best = heapq.nsmallest(count, best + others, key=lambda choice: choice[0])
    return [[each[ranks.get(i, 0)] for i, each in enumerate(lists)] for _, ranks in best]


def _independent_choices(lists: list[list[Hypothesis]], count: int) -> list[list[Hypothesis]]:
    """Pairs up the sentences' samples at random. As they come, the best would go with the best."""
    shuffled = [random.Random(i).sample(each, len(each)) for i, each in enumerate(lists)]
    return [[each[sample % len(each)] for each in shuffled] for sample in range(count)]


def _concatenate(layout: Layout, parts: list[Hypothesis], options: DecodingOptions) -> Hypothesis:
    """Returns one hypothesis from one for each sentence. The attention becomes block-diagonal."""

    def chain(name: str) -> list[Any]:
        return [item for part in parts for item in getattr(part, name)]

    outputs = layout.outputs([part.text for part in parts])
    joined = Hypothesis(
        "".join(outputs),
        chain("tokens"),
        chain("ids"),
        chain("token_log_probs"),
        sum((part.score for part in parts), 0.0),
        sum((part.log_prob for part in parts), 0.0),
        any(part.truncated for part in parts),
    )
    if options.return_attention:
        blocks = [part.attention for part in parts if part.attention is not None]
        corners = np.cumsum([(0, 0), *(block.shape for block in blocks)], 0)
        joined.attention = np.zeros(corners[-1], np.float32)
        for block, (row, column) in zip(blocks, corners, strict=False):
            joined.attention[row:, column:][: len(block), : block.shape[1]] = block
    if options.return_alignment:
        joined.alignment = _joined_alignment(layout, parts, outputs)
    return joined


def _joined_alignment(
    layout: Layout, parts: list[Hypothesis], outputs: list[str]
) -> list[tuple[int, int]]:
    """Renumbers the sentences' alignments, and aligns each copied word with itself."""
    sources: list[str] = []
    alignments: list[Sequence[tuple[int, int]]] = []
    for index, gap in enumerate(layout.gaps):
        last = len(gap.text.split()) - 1
        sources.append(gap.text)
        alignments.append([(min(i, last), i) for i in range(len(outputs[2 * index].split()))])
        if index < len(parts):
            sources.append(layout.sentences[index].text)
            alignments.append(parts[index].alignment or ())
    pieces = zip(alignments, _first_words(sources), _first_words(outputs), strict=True)
    return _one_for_each_word(
        [(source + s, target + t) for pairs, source, target in pieces for s, t in pairs]
    )


def _first_words(pieces: list[str]) -> list[int]:
    """Returns the index of each piece's first word in the text that the pieces make."""
    indices = []
    words, in_word = 0, False
    for piece in pieces:
        if in_word and piece[:1].strip():
            words -= 1
        indices.append(words)
        words += len(piece.split())
        in_word = bool(piece[-1].strip()) if piece else in_word
    return indices


def _one_for_each_word(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keeps the first pair of each output word, where several pieces have become one word."""
    return [next(group) for _, group in itertools.groupby(pairs, key=lambda pair: pair[1])]


def _moved_words(old: str, new: str) -> dict[int, int]:
    """Maps the index of each word of `old` to the index of its counterpart in `new`."""
    edits = difflib.SequenceMatcher(None, old.split(), new.split(), autojunk=False).get_opcodes()
    return {
        word: max(0, min(first + word - start, last - 1))
        for _, start, end, first, last in edits
        for word in range(start, end)
    }
