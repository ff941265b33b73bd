"""Applies the merges of a subword-nmt codes file."""

import functools
import heapq
from collections.abc import Container

from pys2s.errors import ModelError

JOINER = "@@"
_END = "</w>"


class BpeEncoder:
    """Splits words into subwords by byte-pair encoding (BPE).

    With a `vocabulary`, merges are undone until their parts are in it.
    """

    def __init__(self, codes: bytes, vocabulary: Container[str] | None = None) -> None:
        self._arguments = (codes, vocabulary)
        lines = codes.decode("utf-8-sig").replace("\r\n", "\n").strip("\n").split("\n")
        # The first version of the format treats the end of a word as a symbol of its own.
        self._end_apart = not lines[0].startswith("#version: 0.2")
        if lines[0].startswith("#version:"):
            lines = lines[1:]
        pairs = [tuple(line.strip(" ").split(" ")) for line in lines]
        if not pairs or any(len(pair) != 2 for pair in pairs):
            raise ModelError("the BPE codes must have two symbols on each line")
        self._ranks = {pair: rank for rank, pair in reversed(list(enumerate(pairs)))}
        self._pair_of = {"".join(pair): pair for pair in self._ranks}
        self._vocabulary = vocabulary
        self._split_word = functools.lru_cache(maxsize=1 << 16)(self._encode_word)

    def __reduce__(self) -> tuple[type, tuple[bytes, Container[str] | None]]:
        return BpeEncoder, self._arguments

    def split(self, line: str) -> list[str]:
        """Returns a line's pieces. Each but the last of a word ends in `@@`."""
        return [piece for word in split_at_spaces(line) for piece in self._split_word(word)]

    def _encode_word(self, word: str) -> list[str]:
        parts = [*word, _END] if self._end_apart else [*word[:-1], word[-1] + _END]
        parts = self._apply_merges(parts)
        if parts[-1] == _END:
            parts[-2:] = [parts[-2] + _END]
        return [piece for part in parts for piece in self._known_pieces(part)]

    def _apply_merges(self, symbols: list[str]) -> list[str]:
        """Merges the best-ranked pair wherever it stands, from the left, until no pair is known.

        A heap keeps the time for a very long word close to linear. A symbol that has been merged
        into the one before it is left empty.
        """
        symbols = [*symbols, ""]
        after = list(range(1, len(symbols) + 1))
        before = list(range(-1, len(symbols)))
        heap: list[tuple[int, int]] = []

        def rank_at(place: int) -> int | None:
            if place < 0 or not symbols[place]:
                return None
            return self._ranks.get((symbols[place], symbols[after[place]]))

        changed = list(range(len(symbols)))
        while True:
            for place in changed:
                if (rank := rank_at(place)) is not None:
                    heapq.heappush(heap, (rank, place))
            if not heap:
                return list(filter(None, symbols))
            best = heap[0][0]
            changed = []
            while heap and heap[0][0] == best:
                _, place = heapq.heappop(heap)
                if rank_at(place) == best:
                    second = after[place]
                    symbols[place] += symbols[second]
                    symbols[second] = ""
                    after[place] = after[second]
                    before[after[second]] = place
                    changed += [before[place], place]

    def _known_pieces(self, part: str) -> list[str]:
        """Returns a merged symbol as a piece, or as smaller ones if the vocabulary lacks it."""
        piece = part.removesuffix(_END) if part.endswith(_END) else part + JOINER
        pair = self._pair_of.get(part)
        if self._vocabulary is None or piece in self._vocabulary or not pair or _END in pair:
            return [piece]
        return [piece for half in pair for piece in self._known_pieces(half)]


def split_at_spaces(line: str) -> list[str]:
    """Splits at plain spaces only. Unlike in `str.split`, a no-break space is part of a word."""
    return list(filter(None, line.split(" ")))


def join(pieces: list[str]) -> str:
    """Joins pieces into text, removing the `@@` marks."""
    return " ".join(pieces).replace(f"{JOINER} ", "").removesuffix(JOINER)
