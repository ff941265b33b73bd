"""Estimates an n-gram language model."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence

Gram = tuple[str, ...]


def estimate_arpa(sentences: Iterable[Sequence[str]], order: int) -> Iterator[str]:
    """Yields the ARPA lines of an interpolated Kneser-Ney model, with one discount an order."""
    counts = _kneser_ney_counts(sentences, order)
    counts[0].setdefault(("<unk>",), 0)
    levels: list[dict[Gram, float]] = [{(): 1 / len(counts[0])}]
    back_offs: dict[Gram, float] = {}
    for level in counts:
        rare = collections.Counter(count for count in level.values() if count <= 2)
        discount = (rare[1] + 1) / (rare[1] + 2 * rare[2] + 2)
        totals: collections.Counter[Gram] = collections.Counter()
        distinct_followers: collections.Counter[Gram] = collections.Counter()
        for gram, count in level.items():
            totals[gram[:-1]] += count
            if count > 0:
                distinct_followers[gram[:-1]] += 1
        back_offs |= {
            context: discount * distinct_followers[context] / n for context, n in totals.items()
        }
        levels.append(
            {
                gram: max(count - discount, 0) / totals[gram[:-1]]
                + back_offs[gram[:-1]] * levels[-1][gram[1:]]
                for gram, count in level.items()
            }
        )
    levels[1][("<s>",)] = 1e-99
    yield "\\data\\"
    yield from (f"ngram {n}={len(levels[n])}" for n in range(1, order + 1))
    for n in range(1, order + 1):
        yield from ("", f"\\{n}-grams:")
        for gram, probability in levels[n].items():
            line = f"{math.log10(probability):.5f}\t{' '.join(gram)}"
            yield f"{line}\t{math.log10(back_offs[gram]):.5f}" if gram in back_offs else line
    yield from ("", "\\end\\")


def _kneser_ney_counts(sentences: Iterable[Sequence[str]], order: int) -> list[dict[Gram, int]]:
    """Returns the n-gram counts of each order, from unigrams up.

    Below the highest order, an n-gram counts the distinct words seen before it, unless it opens a
    sentence.
    """
    counts: list[dict[Gram, int]] = [collections.defaultdict(int) for _ in range(order)]
    for sentence in sentences:
        words = ("<s>", *sentence, "</s>")
        for end in range(2, len(words) + 1):
            counts[min(end, order) - 1][words[max(0, end - order) : end]] += 1
    for n in range(order - 1, 0, -1):
        for gram in counts[n]:
            counts[n - 1][gram[1:]] += 1
    return counts
