"""Tokenizer files that the user supplies when a checkpoint does not name them."""

from dataclasses import dataclass
from pathlib import Path

from pys2s.arguments import option


@dataclass(frozen=True)
class TextFiles:
    """An imported model's subword models and vocabularies. Each field is a command-line flag."""

    source_subwords: Path | None = option(None, "The source's SentencePiece model or BPE codes.")
    target_subwords: Path | None = option(None, "The target's SentencePiece model or BPE codes.")
    source_vocab: Path | None = option(None, "The source vocabulary, for Marian and JoeyNMT.")
    target_vocab: Path | None = option(None, "The target vocabulary, for Marian and JoeyNMT.")
    pretokenized: bool = option(False, "Read and write tokens between spaces, as they are.")

    def subwords(self, side: str) -> Path | None:
        return self.source_subwords if side == "source" else self.target_subwords

    def vocab(self, side: str) -> Path | None:
        return self.source_vocab if side == "source" else self.target_vocab


NO_FILES = TextFiles()
