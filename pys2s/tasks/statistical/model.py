"""A statistical model, and its folder."""

import gzip
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import safetensors.numpy

from pys2s import _native
from pys2s.errors import ModelError
from pys2s.model import storage
from pys2s.tasks.statistical.phrases import PhraseTable
from pys2s.text.lines import read_lines
from pys2s.text.ngrams import NgramModel
from pys2s.text.tokenizer import Tokenizer

_LANGUAGE_MODEL = "lm.arpa.gz"


class Weights(NamedTuple):
    """The log-linear weights of a translation's features.

    With `backward` and `lm` alone, the score would be the plain noisy channel.
    """

    forward: float = 0.2
    backward: float = 0.2
    forward_words: float = 0.15
    backward_words: float = 0.2
    lm: float = 0.45
    jump: float = 0.3  # the cost of each source token jumped over
    word: float = 0.9
    phrase: float = 0.2


@dataclass(eq=False)
class PhraseModel:
    """A phrase table, an n-gram language model and their weights, with the native search."""

    tokenizer: Tokenizer
    table: PhraseTable
    arpa: list[str]
    weights: Weights

    def __post_init__(self) -> None:
        lm = NgramModel(self.arpa).native
        self.search = _native.PhraseSearch(lm, words_of(self.tokenizer), *self.table)
        self.search.translate([], self.weights, 1, 1)  # checks the weights

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "PhraseModel":
        if not storage.is_statistical(folder := Path(folder)):
            raise ModelError(f"{folder} is not a statistical model: it has no {storage.PHRASES}")
        with storage.reading(folder / "config.json") as path:
            document = storage.read_document(path)
            weights, entry = Weights(**document["weights"]), document["tokenizer"]
        with storage.reading(folder / storage.PHRASES) as path:
            table = PhraseTable(**safetensors.numpy.load_file(path))
        with storage.reading(folder):
            arpa = read_lines(folder / _LANGUAGE_MODEL)
            return cls(Tokenizer.load(folder, entry), table, arpa, weights)

    def save(self, folder: Path) -> None:
        with storage.new_folder(folder) as draft:
            tokenizer = self.tokenizer.save(draft, "joint")
            storage.write_document(draft, weights=self.weights._asdict(), tokenizer=tokenizer)
            (draft / storage.PHRASES).write_bytes(safetensors.numpy.save(self.table._asdict()))
            text = "\n".join([*self.arpa, ""]).encode()
            (draft / _LANGUAGE_MODEL).write_bytes(gzip.compress(text, 1, mtime=0))

    def digest(self) -> str:
        """Returns a hash of everything that affects the translations."""
        parts = (self.tokenizer.fingerprint(), repr((self.weights, self.arpa)).encode())
        return hashlib.sha256(
            b"".join([*parts, *(each.tobytes() for each in self.table)])
        ).hexdigest()


def words_of(tokenizer: Tokenizer) -> list[str]:
    """Returns the tokens with their spaces replaced, so that an ARPA file can hold them."""
    return [token.replace(" ", "▁") for token in tokenizer.tokens]
