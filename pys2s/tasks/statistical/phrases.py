"""The phrase table: pairs of spans that no link leaves, with their probabilities both ways."""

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
_NOTHING = -1


class PhraseTable(NamedTuple):
    """Ids are filled up with -1. The features are the logs of p(target | source), of
    p(source | target), and of the same two as products over the linked words."""

    sources: np.ndarray
    targets: np.ndarray
    features: np.ndarray


def extract(sources: Sentences, targets: Sentences, alignments: list[Links]) -> PhraseTable:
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
        for target, (count, *by_words) in best[:_MOST_TRANSLATIONS]:
            shares = ((count - _DISCOUNT) / whole for whole in (total, target_counts[target]))
            rows.append((_filled(source), _filled(target), (*map(math.log, shares), *by_words)))
    kinds = (np.int32, np.int32, np.float32)
    return PhraseTable(*(np.array([row[i] for row in rows], kind) for i, kind in enumerate(kinds)))


def spans(links: Links, length: int, target_length: int) -> Iterator[tuple[int, int, int, int]]:
    """Source start and end, then target start and end. Unlinked neighbours may join in."""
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


def _word_sums(givens: Sentences, mades: Sentences, alignments: list[Links]) -> list[list[float]]:
    """Running sums of log p(made word | the words that it is linked to)."""
    sentences = []
    for given, made, links in zip(givens, mades, alignments, strict=True):
        linked: list[list[tuple[int, int]]] = [[] for _ in made]
        for i, j in sorted(links):
            linked[j].append((given[i], made[j]))
        sentences.append(
            [pairs or [(_NOTHING, word)] for pairs, word in zip(linked, made, strict=True)]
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


def _filled(phrase: Phrase) -> Phrase:
    return phrase + (-1,) * (LONGEST - len(phrase))
