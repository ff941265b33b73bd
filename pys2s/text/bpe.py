"""Applies the merges of a subword-nmt codes file."""

import functools
import itertools
from collections.abc import Container

from pys2s.errors import ModelError

JOINER = "@@"
_END = "</w>"


class BytePairs:
    """With a `vocabulary`, merges are undone until their parts are in it."""

    def __init__(self, codes: bytes, vocabulary: Container[str] | None = None) -> None:
        self._arguments = (codes, vocabulary)
        lines = codes.decode("utf-8-sig").replace("\r\n", "\n").strip("\n").split("\n")
        # The first version of the format treats the end of a word as a symbol of its own.
        self._end_apart = not lines[0].startswith("#version: 0.2")
        pairs = [
            tuple(line.strip(" ").split(" ")) for line in lines[lines[0].startswith("#version:") :]
        ]
        if not pairs or any(len(pair) != 2 for pair in pairs):
            raise ModelError("the BPE codes must have two symbols on each line")
        self._ranks = {pair: rank for rank, pair in reversed(list(enumerate(pairs)))}
        self._origins = {"".join(pair): pair for pair in self._ranks}
        self._vocabulary = vocabulary
        self._split_word = functools.lru_cache(maxsize=1 << 16)(self._merge)

    def __reduce__(self) -> tuple[type, tuple[bytes, Container[str] | None]]:
        return BytePairs, self._arguments

    def split(self, line: str) -> list[str]:
        return [piece for word in line.split() for piece in self._split_word(word)]

    def _merge(self, word: str) -> list[str]:
        parts = [*word, _END] if self._end_apart else [*word[:-1], word[-1] + _END]
        while known := self._ranks.keys() & itertools.pairwise(parts):
            best, merged, i = min(known, key=self._ranks.__getitem__), [], 0
            while i < len(parts):
                size = 2 if tuple(parts[i : i + 2]) == best else 1
                merged.append("".join(parts[i : i + size]))
                i += size
            parts = merged
        if parts[-1] == _END:
            parts[-2:] = [parts[-2] + _END]
        return [piece for part in parts for piece in self._pieces(part)]

    def _pieces(self, part: str) -> list[str]:
        piece = part.removesuffix(_END) if part.endswith(_END) else part + JOINER
        origin = self._origins.get(part)
        if self._vocabulary is None or piece in self._vocabulary or not origin or _END in origin:
            return [piece]
        return [piece for half in origin for piece in self._pieces(half)]


def join(pieces: list[str]) -> str:
    return " ".join(pieces).replace(f"{JOINER} ", "").removesuffix(JOINER)
