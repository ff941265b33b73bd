"""Word alignment by EM: IBM Model 1 with a prior for the diagonal, both ways, then joined."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

Sentences = list[list[int]]
Links = set[tuple[int, int]]

_ROUNDS = 5
_TENSION = 4.0
_UNALIGNED = 0.08
_NEIGHBOURS = [(-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)]


class _Side(NamedTuple):
    """The tokens of one language. A cell pairs a source and a target token of one sentence."""

    tokens: np.ndarray  # all sentences, end to end
    positions: np.ndarray  # of each token in its sentence
    of_cell: np.ndarray  # each cell's token


def align(sources: Sentences, targets: Sentences) -> Iterator[Links]:
    """Yields each sentence pair's links, as (source position, target position)."""
    lengths = [np.array(list(map(len, side))) for side in (sources, targets)]
    cells = lengths[0] * lengths[1]
    pair = np.repeat(np.arange(len(cells), dtype=np.int32), cells)
    places = np.divmod(_positions(cells), lengths[1][pair])
    starts = [np.cumsum(each) - each for each in lengths]
    source, target = (
        _Side(np.concatenate(side), _positions(length), start[pair] + place)
        for side, length, start, place in zip(
            (sources, targets), lengths, starts, places, strict=True
        )
    )
    offsets = [(place + 0.5) / length[pair] for place, length in zip(places, lengths, strict=True)]
    prior = np.exp(-_TENSION * abs(offsets[0] - offsets[1]))
    keys = source.tokens[source.of_cell] << 32 | target.tokens[target.of_cell]
    word_pairs, word_pair = np.unique(keys, return_inverse=True)
    forward = _best_links(source, target, word_pairs >> 32, word_pair, prior).tolist()
    backward = _best_links(target, source, word_pairs & 0xFFFFFFFF, word_pair, prior).tolist()
    for s, m, t, n in zip(starts[0], lengths[0], starts[1], lengths[1], strict=True):
        yield _symmetrize(
            {(i, j) for j, i in enumerate(forward[t : t + n]) if i >= 0},
            {(i, j) for i, j in enumerate(backward[s : s + m]) if j >= 0},
        )


def _positions(lengths: np.ndarray) -> np.ndarray:
    """Returns each element's index within its own sequence, for sequences laid end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _best_links(
    given: _Side, generated: _Side, given_word: np.ndarray, word_pair: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Runs EM, and returns each `generated` token's best position in `given`, or -1 for none.

    `word_pair` numbers each cell's pair of words, and `given_word` has each such pair's given word.
    """
    prior = (1 - _UNALIGNED) * prior / np.bincount(generated.of_cell, prior)[generated.of_cell]
    table = np.ones(len(given_word))
    from_null = np.ones(generated.tokens.max() + 1)
    for _ in range(_ROUNDS):
        weights = table[word_pair] * prior
        unaligned = _UNALIGNED * from_null[generated.tokens]
        totals = np.bincount(generated.of_cell, weights) + unaligned
        counts = np.bincount(word_pair, weights / totals[generated.of_cell])
        # Discounting small counts keeps a rare word from explaining its whole sentence.
        discounted = counts**2 / (counts + 0.5) + 1e-12
        given_totals = np.bincount(given_word, counts) + 1e-9
        table = discounted / given_totals[given_word]
        from_null = np.bincount(generated.tokens, unaligned / totals) + 1e-12
        from_null /= from_null.sum()
    weights = table[word_pair] * prior
    best = _UNALIGNED * from_null[generated.tokens]
    np.maximum.at(best, generated.of_cell, weights)
    winners = weights == best[generated.of_cell]
    links = np.full(len(generated.tokens), -1)
    links[generated.of_cell[winners]] = given.positions[given.of_cell[winners]]
    return links


def _symmetrize(forward: Links, backward: Links) -> Links:
    """Symmetrises two alignments with the "grow-diag-final-and" heuristic."""
    links, others = forward & backward, forward ^ backward
    sources, targets = {i for i, _ in links}, {j for _, j in links}

    def add(i: int, j: int) -> None:
        links.add((i, j))
        sources.add(i)
        targets.add(j)

    frontier = sorted(links)
    for i, j in frontier:
        for link in ((i + down, j + across) for down, across in _NEIGHBOURS):
            if link in others and (link[0] not in sources or link[1] not in targets):
                add(*link)
                frontier.append(link)
    for i, j in sorted(others):
        if i not in sources and j not in targets:
            add(i, j)
    return links
