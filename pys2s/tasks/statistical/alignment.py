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
    """A cell is one source token with one target token of the same pair."""

    tokens: np.ndarray  # all sentences, end to end
    positions: np.ndarray  # of each token in its sentence
    of_cell: np.ndarray  # each cell's token


def align(sources: Sentences, targets: Sentences) -> Iterator[Links]:
    """Each pair's links, as (source position, target position)."""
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
    kinds, kind = np.unique(keys, return_inverse=True)
    forward = _best_links(source, target, kinds >> 32, kind, prior).tolist()
    backward = _best_links(target, source, kinds & 0xFFFFFFFF, kind, prior).tolist()
    for s, m, t, n in zip(starts[0], lengths[0], starts[1], lengths[1], strict=True):
        yield _grow(
            {(i, j) for j, i in enumerate(forward[t : t + n]) if i >= 0},
            {(i, j) for i, j in enumerate(backward[s : s + m]) if j >= 0},
        )


def _positions(lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _best_links(
    given: _Side, made: _Side, given_of_kind: np.ndarray, kind: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """For each `made` token, the position of the `given` token that explains it; or -1."""
    prior = (1 - _UNALIGNED) * prior / np.bincount(made.of_cell, prior)[made.of_cell]
    table, from_nothing = np.ones(len(given_of_kind)), np.ones(made.tokens.max() + 1)
    for _ in range(_ROUNDS):
        weights, unaligned = table[kind] * prior, _UNALIGNED * from_nothing[made.tokens]
        totals = np.bincount(made.of_cell, weights) + unaligned
        counts = np.bincount(kind, weights / totals[made.of_cell])
        # Discounting small counts keeps a rare word from explaining its whole sentence.
        table = (counts**2 / (counts + 0.5) + 1e-12) / (np.bincount(given_of_kind, counts) + 1e-9)[
            given_of_kind
        ]
        from_nothing = np.bincount(made.tokens, unaligned / totals) + 1e-12
        from_nothing /= from_nothing.sum()
    weights, best = table[kind] * prior, _UNALIGNED * from_nothing[made.tokens]
    np.maximum.at(best, made.of_cell, weights)
    winners, links = weights == best[made.of_cell], np.full(len(made.tokens), -1)
    links[made.of_cell[winners]] = given.positions[given.of_cell[winners]]
    return links


def _grow(forward: Links, backward: Links) -> Links:
    """From the links that both agree on, towards the others: "grow-diag-final-and"."""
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
