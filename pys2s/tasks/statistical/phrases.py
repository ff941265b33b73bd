"""Extracts the phrase table from word alignments."""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pys2s.tasks.statistical.alignment import Links, Sentences

Phrase = tuple[int, ...]

LONGEST = 6
_MOST_TRANSLATIONS = 20
# Taken off every count, since a pair seen once is often an accident of the alignment.
_DISCOUNT = 0.7
_NULL_WORD = -1


class PhraseTable(NamedTuple):
    """Phrase pairs, one a row, with their ids padded with -1.

    The features are the logs of p(target | source), of p(source | target), and of the two lexical
    weights, which are products over the linked words.
    """

    sources: np.ndarray
    targets: np.ndarray
    features: np.ndarray


def extract(sources: Sentences, targets: Sentences, alignments: list[Links]) -> PhraseTable:
    """Counts the phrase pairs of a corpus, and keeps each source's most frequent translations."""
    flipped = [{(j, i) for i, j in links} for links in alignments]
    word_sums = _word_sums(sources, targets, alignments), _word_sums(targets, sources, flipped)
    # For each source phrase and target phrase: the count, and the two word-by-word scores.
    seen: dict[Phrase, dict[Phrase, list[float]]] = collections.defaultdict(dict)
    target_counts: collections.Counter[Phrase] = collections.Counter()
    for source, target, links, forward, backward in zip(
        map(tuple, sources), map(tuple, targets), alignments, *word_sums, strict=True
    ):
        for start, end, first, last in spans(links, len(source), len(target)):
            phrase = target[first:last]
            scores = (forward[last] - forward[first], backward[end] - backward[start])
            entry = seen[source[start:end]].setdefault(phrase, [0, *scores])
            entry[:] = entry[0] + 1, max(entry[1], scores[0]), max(entry[2], scores[1])
            target_counts[phrase] += 1
    rows = []
    for source, options in seen.items():
        total = sum(count for count, _, _ in options.values())
        best = sorted(options.items(), key=lambda option: option[1], reverse=True)
        for target, (count, *lexical) in best[:_MOST_TRANSLATIONS]:
            shares = ((count - _DISCOUNT) / whole for whole in (total, target_counts[target]))
            rows.append((_padded(source), _padded(target), (*map(math.log, shares), *lexical)))
    return PhraseTable(
        sources=np.array([row[0] for row in rows], np.int32),
        targets=np.array([row[1] for row in rows], np.int32),
        features=np.array([row[2] for row in rows], np.float32),
    )


def spans(links: Links, length: int, target_length: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields the pairs of spans that no link leaves: source start and end, then the target's.

    A target span may also take in unaligned neighbours.
    """
    of_source: list[list[int]] = [[] for _ in range(length)]
    of_target: list[list[int]] = [[] for _ in range(target_length)]
    for i, j in links:
        of_source[i].append(j)
        of_target[j].append(i)
    for start in range(length):
        low, high = target_length, -1
        for end in range(start + 1, min(length, start + LONGEST) + 1):
            low, high = min([low, *of_source[end - 1]]), max([high, *of_source[end - 1]])
            if high - low >= LONGEST:
                break
            if high < 0 or any(
                not start <= i < end for each in of_target[low : high + 1] for i in each
            ):
                continue
            earliest, latest = low, high + 1
            while earliest > 0 and not of_target[earliest - 1]:
                earliest -= 1
            while latest < target_length and not of_target[latest]:
                latest += 1
            for first in range(earliest, low + 1):
                for last in range(high + 1, min(latest, first + LONGEST) + 1):
                    yield start, end, first, last


def _word_sums(
    given_side: Sentences, generated_side: Sentences, alignments: list[Links]
) -> list[list[float]]:
    """Returns each sentence's prefix sums of log p(generated word | its linked words)."""
    sentences = []
    for given, generated, links in zip(given_side, generated_side, alignments, strict=True):
        linked: list[list[tuple[int, int]]] = [[] for _ in generated]
        for i, j in sorted(links):
            linked[j].append((given[i], generated[j]))
        sentences.append(
            [pairs or [(_NULL_WORD, word)] for pairs, word in zip(linked, generated, strict=True)]
        )
    counts = collections.Counter(pair for each in sentences for pairs in each for pair in pairs)
    totals: collections.Counter[int] = collections.Counter()
    for (word, _), count in counts.items():
        totals[word] += count
    means = (
        (sum(counts[pair] / totals[pair[0]] for pair in pairs) / len(pairs) for pairs in each)
        for each in sentences
    )
    return [[0.0, *itertools.accumulate(map(math.log, each))] for each in means]


def _padded(phrase: Phrase) -> Phrase:
    return phrase + (-1,) * (LONGEST - len(phrase))
