"""Splits text into subwords, with SentencePiece or with the tokenizers library.

A splitter knows nothing of special tokens, or of the ids that a model gives to its subwords.
"""

import base64
import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Protocol

import sentencepiece

from pys2s.errors import ModelError
from pys2s.pretrained.tokenizer_files import checked_ids, read_vocabulary, reading
from pys2s.text.tokenizer import map_batch

# A vocabulary that has this token spells unknown characters in bytes.
_FIRST_BYTE_TOKEN = "<0x00>"
# What NLLB's BPE model calls the text that it has no token for.
_UNKNOWN = "<unk>"


class Splitter(Protocol):
    digest: bytes  # a hash of whatever decides how text is split

    def split(self, texts: Sequence[str], threads: int) -> list[list[str]]:
        """Returns each text's subwords."""


class SentencePieceSplitter:
    """Splits text with a SentencePiece model."""

    def __init__(self, path: Path) -> None:
        self._processor = sentencepiece.SentencePieceProcessor()
        with reading(path):
            data = path.read_bytes()
            self._processor.LoadFromSerializedProto(data)
        self.digest = _digest(data)

    def pieces(self) -> list[str]:
        """Returns the subwords in the order of SentencePiece's own ids."""
        return self._processor.id_to_piece(list(range(len(self._processor))))

    def split(self, texts: Sequence[str], threads: int) -> list[list[str]]:
        return map_batch(self._processor.encode, texts, threads, out_type=str)


class LibrarySplitter:
    """Splits text with a model of the tokenizers library.

    transformers takes only the model and the character map from tokenizer.json, and so does this.
    The rest differs between folders: Flan-T5's would make a token of a trailing space.
    """

    def __init__(self, model: Any, pre_tokenizer: Any, normalizer: Any, digest: bytes) -> None:
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer(model)
        self._tokenizer.pre_tokenizer = pre_tokenizer
        if normalizer is not None:
            self._tokenizer.normalizer = normalizer
        self.digest = digest

    def split(self, texts: Sequence[str], threads: int) -> list[list[str]]:
        # The library's batch methods start a pool of threads, which does not survive a fork.
        return list(map(self._split_one, texts))

    def _split_one(self, text: str) -> list[str]:
        encoding = self._tokenizer.encode(text)
        tokens = encoding.tokens
        if _UNKNOWN not in tokens:
            return tokens
        # As with SentencePiece, unknown text stays as it was written.
        return [
            text[start:end] if token == _UNKNOWN else token
            for token, (start, end) in zip(tokens, encoding.offsets, strict=True)
        ]


def read_converted_sentencepiece(
    path: Path, special_tokens: Collection[str]
) -> tuple[LibrarySplitter, dict[str, int]]:
    """Returns the splitter and the vocabulary of a tokenizer.json made from SentencePiece."""
    from tokenizers import models, pre_tokenizers

    with reading(path):
        data = path.read_bytes()
        document = json.loads(data)
        saved = document["model"]
        model: Any
        if "merges" in saved:
            vocabulary = checked_ids(saved["vocab"])
            model = models.BPE(
                vocabulary,
                _merge_pairs(saved["merges"]),
                unk_token=_UNKNOWN,
                fuse_unk=True,
                byte_fallback=_FIRST_BYTE_TOKEN in vocabulary,
            )
        else:
            vocabulary = {piece: index for index, (piece, _) in enumerate(saved["vocab"])}
            # Text is split at spaces first, so a piece that has one is never found in it.
            scores = [
                (f" {piece}" if piece in special_tokens else piece, score)
                for piece, score in saved["vocab"]
            ]
            model = models.Unigram(scores, saved["unk_id"], _FIRST_BYTE_TOKEN in vocabulary)
        pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        normalizer = _character_map(document.get("normalizer"))
    return LibrarySplitter(model, pre_tokenizer, normalizer, _digest(data)), vocabulary


def read_byte_level_bpe(
    folder: Path, add_prefix_space: bool
) -> tuple[LibrarySplitter, dict[str, int]]:
    """Returns the splitter and the vocabulary of tokenizer.json, or vocab.json and merges.txt."""
    from tokenizers import models, pre_tokenizers

    if (folder / "tokenizer.json").exists():
        with reading(folder / "tokenizer.json"):
            data = (folder / "tokenizer.json").read_bytes()
            saved = json.loads(data)["model"]
            vocabulary = checked_ids(saved["vocab"])
            model = models.BPE(vocabulary, _merge_pairs(saved["merges"]))
    else:
        vocabulary = read_vocabulary(folder / "vocab.json")
        with reading(folder / "merges.txt"):
            data = (folder / "merges.txt").read_bytes()
            lines = data.decode().splitlines()
            merges = [line for line in lines if line and not line.startswith("#version")]
            model = models.BPE(vocabulary, _merge_pairs(merges))
    # BPE would silently drop a byte that it has no token for.
    if not vocabulary.keys() >= set(pre_tokenizers.ByteLevel.alphabet()):
        raise ModelError(f"the vocabulary in {folder} does not have a token for every byte")
    pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)
    digest = _digest(data) + bytes([add_prefix_space])
    return LibrarySplitter(model, pre_tokenizer, None, digest), vocabulary


def _merge_pairs(merges: list[Any]) -> list[tuple[str, str]]:
    """Returns BPE's merges as pairs. Older files have each as one string with a space."""
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
    return [(left, right) for left, right in pairs]


def _character_map(saved: dict[str, Any] | None) -> Any:
    """Returns SentencePiece's normalizer from among those of tokenizer.json, or None."""
    from tokenizers import normalizers

    steps = saved.get("normalizers", [saved]) if saved else []
    for step in steps:
        if step.get("precompiled_charsmap"):
            return normalizers.Precompiled(base64.b64decode(step["precompiled_charsmap"]))
    return None


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
