"""Text to token ids and back."""

import copy
import json
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import sentencepiece

from pys2s.errors import InputError, ModelError
from pys2s.text import bpe
from pys2s.text.alphabet import LETTER, Alphabet
from pys2s.text.marks import TOO_MANY_MARKS, has_too_many_marks

TokenizerKind = Literal["sentencepiece", "whitespace", "characters", "bpe"]

# Below this many lines, starting SentencePiece's threads costs more than they save.
_THREADED_LINES = 256
_INVISIBLE = str.maketrans(
    dict.fromkeys([*range(9), *range(14, 28), 127, 0xAD]) | dict.fromkeys([0x200B, 0xFEFF], " ")
)
_TWO_CAPITALS = re.compile("[A-ZÀ-ÞΑ-ΩА-Я]{2}")


def normalize(text: str) -> str:
    """Returns text with single spaces, composed accents (NFC) and plain apostrophes."""
    if has_too_many_marks(text):
        raise InputError(f"a text {TOO_MANY_MARKS}")
    text = unicodedata.normalize("NFC", text).replace("’", "'")
    # The only printable white space is the plain space.
    is_tidy = text.isprintable() and "  " not in text
    return text.strip() if is_tidy else " ".join(text.translate(_INVISIBLE).split())


class Tokenizer:
    """Splits text by `kind` and numbers the parts by their place in `tokens`.

    A SentencePiece model may come without `tokens`, and then keeps its own ids. `special_ids`
    are neither read from text nor written to it; by default they are the model's, or 1 to 3 without
    one. With `known_pieces_only`, BPE splits a piece that is not among the tokens. With
    `fold_capitals`, a line typed in capitals is read in lower case.

    With `spaces_only`, which is the default for BPE, only the plain space separates tokens, and
    other white space stays inside them. Without `strip`, that holds at the ends of a line too.
    """

    def __init__(
        self,
        kind: TokenizerKind,
        tokens: Sequence[str] | None = None,
        *,
        sentencepiece_model: bytes | None = None,
        bpe_codes: bytes | None = None,
        known_pieces_only: bool = False,
        unk_id: int | None = None,
        special_ids: Sequence[int] | None = None,
        normalized: bool = False,
        lowercase: bool = False,
        fold_capitals: bool = False,
        spaces_only: bool | None = None,
        strip: bool = True,
    ) -> None:
        if kind not in get_args(TokenizerKind):
            kinds = ", ".join(get_args(TokenizerKind))
            raise ModelError(f"unknown tokenizer {kind!r:.30}; the kinds are {kinds}")
        self.kind: str = kind
        self._default_special_ids = special_ids is None
        self._spaces_only = kind == "bpe" if spaces_only is None else spaces_only
        self._strip = strip
        self.special_ids = frozenset((1, 2, 3) if special_ids is None else special_ids)
        self.normalized, self.lowercase, self.fold_capitals = normalized, lowercase, fold_capitals
        self._uses_sentencepiece_ids = tokens is None
        self._subword_model = sentencepiece_model or bpe_codes
        self._known_pieces_only = known_pieces_only
        if kind == "sentencepiece":
            self._sentencepiece = sentencepiece.SentencePieceProcessor()
            try:
                self._sentencepiece.LoadFromSerializedProto(sentencepiece_model or b"")
            except RuntimeError as error:
                raise ModelError("the SentencePiece model is damaged") from error
            if tokens is None:
                tokens = self._sentencepiece.id_to_piece(list(range(len(self._sentencepiece))))
                unk_id = self._sentencepiece.unk_id() if unk_id is None else unk_id
        self.unk_id = unk_id or 0
        self.tokens = list(tokens or ())
        if not all(isinstance(token, str) for token in self.tokens):
            raise ModelError("a vocabulary must be a list of strings")
        if not 0 <= self.unk_id < len(self.tokens):
            raise ModelError(f"unk_id {self.unk_id} is not in the vocabulary")
        if kind == "bpe":
            self._merges = bpe.BpeEncoder(
                bpe_codes or b"", self._ids if known_pieces_only else None
            )

    def for_model(self, special_ids: set[int]) -> "Tokenizer":
        """Returns a tokenizer with the model's special ids, unless this one was given its own."""
        if not self._default_special_ids or special_ids == self.special_ids:
            return self
        fitted = copy.copy(self)
        fitted.special_ids = frozenset(special_ids)
        return fitted

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def to_ids(self, tokens: Sequence[str]) -> list[int]:
        return [self._ids.get(token, self.unk_id) for token in tokens]

    def impossible_token(self, tokens: Sequence[str]) -> str | None:
        """Returns the first token outside a vocabulary that has byte fallback, or None.

        Such a vocabulary spells everything, so a token outside it is a mistake.
        """
        if "<0x00>" not in self._ids:
            return None
        return next((token for token in tokens if token not in self._ids), None)

    def split(self, lines: Sequence[str], threads: int = 1) -> list[list[str]]:
        """Returns each line's tokens. One that the vocabulary lacks stays as it was written."""
        lines = self._clean(lines)
        if self.kind == "sentencepiece":
            return map_batch(self._sentencepiece.encode, lines, threads, out_type=str)
        if self.kind == "characters":
            return list(map(list, lines))
        if self.kind == "bpe":
            lines = [" ".join(self._merges.split(line)) for line in lines]
        return list(map(bpe.split_at_spaces if self._spaces_only else str.split, lines))

    def join(self, sentences: Sequence[list[str]], threads: int = 1) -> list[str]:
        """Returns the text of each list of tokens."""
        if self.kind == "sentencepiece":
            return [
                one_line(text).strip()
                for text in map_batch(self._sentencepiece.decode, sentences, threads)
            ]
        if self.kind == "bpe":
            return list(map(bpe.join, sentences))
        separator = "" if self.kind == "characters" else " "
        return list(map(separator.join, sentences))

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        """Returns each line's ids."""
        if self._uses_sentencepiece_ids:
            return map_batch(self._sentencepiece.encode, self._clean(lines), threads, out_type=int)
        special, unknown = self.special_ids, self.unk_id
        return [
            [unknown if i in special else i for i in self.to_ids(tokens)]
            for tokens in self.split(lines, threads)
        ]

    def encode_phrase(self, text: str) -> list[int]:
        """Returns the ids of a phrase as it stands after another word."""
        return self.encode([text])[0]

    def decode(self, sentences: Sequence[Sequence[int]], threads: int = 1) -> list[str]:
        """Returns the text of each list of ids."""
        if self._uses_sentencepiece_ids:
            return list(map(one_line, map_batch(self._sentencepiece.decode, sentences, threads)))
        tokens, special = self.tokens, self.special_ids
        return self.join(
            [[tokens[i] for i in ids if i not in special] for ids in sentences], threads
        )

    def word_numbers(self, tokens: Sequence[str]) -> list[int]:
        """Returns the index of each token's word, or -1 for a special token or a bare space.

        Words are what spaces separate.
        """
        special = {self.tokens[i] for i in self.special_ids if i < len(self.tokens)}
        numbers = []
        word = -1
        inside_word = False
        for token in tokens:
            letters = token.lstrip(" ▁" if self.kind == "sentencepiece" else " ")
            if letters != token:
                inside_word = False
            if not letters or token in special:
                numbers.append(-1)
                continue
            if not inside_word:
                word += 1
            numbers.append(word)
            if self.kind == "bpe":
                inside_word = token.endswith(bpe.JOINER)
            else:
                inside_word = self.kind != "whitespace"
        return numbers

    def continues_word(self) -> list[bool]:
        """Returns, for each token of the vocabulary, whether it extends the word before it."""
        joins = self.kind in ("sentencepiece", "characters")
        return [joins and bool(re.match(LETTER, token)) for token in self.tokens]

    def spellings(self) -> list[str]:
        """Returns the tokens that can spell text, in ordinary letters, or as `<0x00>` for bytes."""
        return self.tokens

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.spellings())

    def token_for(self, text: str) -> str:
        """Returns a token, perhaps outside the vocabulary, that `join` turns into `text`."""
        return text

    def words_of(self, line: str) -> list[int]:
        """Returns, for each of a line's tokens, its word's index in `line.split()`; or -1."""
        numbers = self.word_numbers(self.split([line])[0])
        words = line.split()
        if max(numbers, default=-1) + 1 == len(words):
            return numbers
        # Normalising split or removed some words, such as one that is only a control character.
        counts = (max(self.word_numbers(tokens), default=-1) + 1 for tokens in self.split(words))
        owners = [i for i, count in enumerate(counts) for _ in range(count)]
        return [owners[number] if 0 <= number < len(owners) else -1 for number in numbers]

    def _clean(self, lines: Sequence[str]) -> list[str]:
        """Normalises or strips the lines and folds their case, as the settings say."""
        if isinstance(lines, str):
            raise InputError("a tokenizer takes a list of lines, not one")
        if self.normalized:
            lines = list(map(normalize, lines))
        else:
            lines = [line.strip(None if self._strip else " \r\n") for line in lines]
        if self.fold_capitals:
            lines = [line.lower() if is_in_capitals(line) else line for line in lines]
        return [line.lower() for line in lines] if self.lowercase else lines

    def fingerprint(self) -> bytes:
        """Returns the vocabulary, text settings and subword model as bytes, to hash or compare."""
        settings = (
            self.kind,
            self.tokens,
            self.normalized,
            self.lowercase,
            self.fold_capitals,
            self._known_pieces_only,
            *self._unusual_settings().items(),
        )
        return repr(settings).encode() + (self._subword_model or b"")

    def save(self, folder: Path, name: str) -> dict[str, object]:
        """Writes this tokenizer's files and returns its entry for config.json."""
        if self._subword_model:
            (folder / f"{name}.{'bpe' if self.kind == 'bpe' else 'spm'}").write_bytes(
                self._subword_model
            )
        if not self._uses_sentencepiece_ids:
            (folder / f"{name}.vocab.json").write_text(json.dumps(self.tokens, indent=0))
        return {
            "kind": self.kind,
            "name": name,
            "vocabulary": not self._uses_sentencepiece_ids,
            "unk_id": self.unk_id,
            "special_ids": sorted(self.special_ids),
            "normalized": self.normalized,
            "lowercase": self.lowercase,
            "fold_capitals": self.fold_capitals,
            "known_pieces_only": self._known_pieces_only,
        } | self._unusual_settings()

    def _unusual_settings(self) -> dict[str, bool]:
        """Returns the settings that only some imported models need, if not at their defaults."""
        settings = {}
        if self._spaces_only != (self.kind == "bpe"):
            settings["spaces_only"] = self._spaces_only
        if not self._strip:
            settings["strip"] = False
        return settings

    @classmethod
    def load(cls, folder: Path, entry: dict[str, object]) -> "Tokenizer":
        """Reads the tokenizer that `save` wrote, given its entry in config.json."""
        settings: dict[str, Any] = dict(entry)
        name = Path(settings.pop("name")).name
        files = []
        try:
            if settings.pop("vocabulary"):
                files.append(f"{name}.vocab.json")
                settings["tokens"] = json.loads((folder / files[-1]).read_bytes())
            if settings["kind"] == "sentencepiece":
                files.append(f"{name}.spm")
                settings["sentencepiece_model"] = (folder / files[-1]).read_bytes()
            if settings["kind"] == "bpe":
                files.append(f"{name}.bpe")
                settings["bpe_codes"] = (folder / files[-1]).read_bytes()
            return cls(**settings)
        except ValueError as error:
            raise ModelError(f"{' and '.join(files)}: {error}") from error


def is_in_capitals(line: str) -> bool:
    """Returns whether a line is typed mostly in capitals."""
    has_capitals = _TWO_CAPITALS.search(line) is not None
    return has_capitals and sum(map(str.isupper, line)) > 2 * sum(map(str.islower, line))


def one_line(text: str) -> str:
    """Replaces line breaks with spaces.

    A model can spell a line break in bytes, which would shift every later line of a file.
    """
    return text.replace("\n", " ").replace("\r", " ")


def map_batch(function: Any, items: Sequence[Any], threads: int, **options: Any) -> list[Any]:
    """Applies a SentencePiece method to each item, on its threads if there are enough items."""
    if threads > 1 and len(items) >= _THREADED_LINES:
        return list(function(list(items), num_threads=threads, **options))
    return [function(item, **options) for item in items]
