"""N-gram language models, from ARPA files."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pys2s import _native
from pys2s.errors import InputError, ModelError
from pys2s.text.lines import iterate_lines

_BLOCK_LINES = 1 << 14


class NgramModel:
    """An n-gram language model, from an ARPA file, which may be gzipped, or from its lines."""

    def __init__(self, arpa: str | os.PathLike[str] | Iterable[str]) -> None:
        is_path = isinstance(arpa, str | os.PathLike)
        lines = iterate_lines(Path(arpa)) if isinstance(arpa, str | os.PathLike) else iter(arpa)
        self.native = _native.Ngrams()
        line_number = 1
        try:
            while block := list(itertools.islice(lines, _BLOCK_LINES)):
                self.native.read_lines(block, line_number)
                line_number += len(block)
            self.native.finish()
        except InputError:
            raise
        except ValueError as error:
            raise ModelError(f"{arpa if is_path else 'the language model'}: {error}") from None

    def score(self, words: Sequence[str]) -> float:
        """Returns the natural-log probability of a whole sentence."""
        return self.native.score(words)
