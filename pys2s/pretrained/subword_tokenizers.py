"""The Tokenizers of pretrained models: one for SentencePiece's subwords, one for byte-level BPE."""

import copy
import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from pys2s.errors import InputError, ModelError
from pys2s.pretrained.splitters import Splitter
from pys2s.text.alphabet import LETTER
from pys2s.text.tokenizer import Tokenizer, one_line

_BYTE_TOKENS = {f"<0x{value:02X}>": value for value in range(256)}


class PretrainedTokenizer(Tokenizer):
    """Reads and writes text as transformers does, except that special tokens in a line are text.

    `added_words` are ordinary tokens that were added after the subwords were learnt. They are found
    in a line before the rest of it is split.
    """

    KIND = "sentencepiece"

    def __init__(
        self,
        splitter: Splitter,
        tokens: Sequence[str],
        unk_id: int,
        special_ids: Sequence[int],
        added_words: Collection[str],
    ) -> None:
        # The splitter holds the subword model, so the base class is given none to load.
        super().__init__("whitespace", tokens, unk_id=unk_id, special_ids=special_ids)
        self.kind = self.KIND
        self._splitter = splitter
        self._textless = frozenset(tokens[i] for i in (unk_id, *special_ids))
        self._added_words = sorted(added_words, key=lambda word: (-len(word), word))
        self._prefix = ""
        self._prefix_tokens: list[str] = []

    def after(self, prefix: str) -> "PretrainedTokenizer":
        """Returns a tokenizer that splits each line as the end of `prefix + line`.

        It leaves out the tokens of `prefix.rstrip()`. White space at the prefix's end goes with the
        line, because a word's first token holds the space before it.
        """
        following = copy.copy(self)
        following._ids = self._ids  # so that each copy need not make it anew
        following._prefix = prefix
        following._prefix_tokens = self._split([prefix.rstrip()], threads=1)[0]
        return following

    def split(self, lines: Sequence[str], threads: int = 1) -> list[list[str]]:
        if isinstance(lines, str):
            raise InputError("a tokenizer takes a list of lines, not one")
        if not self._prefix:
            return self._split(lines, threads)
        joined = [self._prefix + line if line.strip() else "" for line in lines]
        sentences, count = self._split(joined, threads), len(self._prefix_tokens)
        # If one token would span the prefix's end and the line's start, the line is split alone.
        return [
            tokens[count:] if tokens[:count] == self._prefix_tokens else self._split([line], 1)[0]
            for line, tokens in zip(lines, sentences, strict=True)
        ]

    def _split(self, lines: Sequence[str], threads: int) -> list[list[str]]:
        lines = [line if line.strip() else "" for line in lines]
        if self._added_words:
            sentences = list(map(self._split_around_added_words, lines))
        else:
            sentences = self._splitter.split(lines, threads)
        return list(map(self._spell_out_special_tokens, sentences))

    def _split_around_added_words(self, line: str) -> list[str]:
        pattern = "|".join(map(re.escape, self._added_words))
        parts = re.split(f"({pattern})", line)
        between = self._splitter.split(parts[::2], threads=1)
        tokens = between[0]
        for word, following in zip(parts[1::2], between[1:], strict=True):
            tokens += [word, *following]
        return tokens

    def _spell_out_special_tokens(self, tokens: list[str]) -> list[str]:
        """Replaces each special token with its characters. mT5's sentinels are subwords too."""
        if self._textless.isdisjoint(tokens):
            return tokens
        spelled: list[str] = []
        for token in tokens:
            spelled += list(token) if token in self._textless else [token]
        return spelled

    def join(self, sentences: Sequence[list[str]], threads: int = 1) -> list[str]:
        # transformers may also delete the spaces before punctuation, but French needs some.
        kept = ([token for token in tokens if token not in self._textless] for tokens in sentences)
        return [one_line(self._text(tokens)).strip() for tokens in kept]

    def _text(self, tokens: list[str]) -> str:
        """Returns the text that tokens spell, with any spaces at its ends."""
        parts: list[str] = []
        for are_bytes, run in itertools.groupby(tokens, _BYTE_TOKENS.__contains__):
            if are_bytes:
                parts.append(bytes(_BYTE_TOKENS[token] for token in run).decode(errors="replace"))
            else:
                parts.extend(run)
        return "".join(parts).replace("▁", " ")

    def continues_word(self) -> list[bool]:
        letter = re.compile(LETTER)
        return [
            token not in self._textless and bool(letter.match(self._readable(token)))
            for token in self.tokens
        ]

    def word_numbers(self, tokens: Sequence[str]) -> list[int]:
        # The unknown token leaves no text, so it is no word.
        readable = ["" if token in self._textless else self._readable(token) for token in tokens]
        return super().word_numbers(readable)

    def spellings(self) -> list[str]:
        return [self._readable(token) for token in self.tokens if token not in self._textless]

    def _readable(self, token: str) -> str:
        """Returns a token in ordinary letters."""
        return token

    def fingerprint(self) -> bytes:
        settings = (self.unk_id, sorted(self.special_ids), self._added_words)
        return super().fingerprint() + repr(settings).encode() + self._splitter.digest

    def save(self, folder: Path, name: str) -> dict[str, object]:
        raise ModelError("a pretrained model's tokenizer cannot be saved: copy its folder instead")


class ByteLevelTokenizer(PretrainedTokenizer):
    """BART's tokenizer, whose tokens have a character for each byte, such as `Ġ` for a space."""

    KIND = "byte-level bpe"

    def encode_phrase(self, text: str) -> list[int]:
        # A word's first token holds the space before it, which the start of a line lacks.
        return self.encode([" " + text.strip()])[0]

    def spellings(self) -> list[str]:
        # A token that holds only part of a character is read as U+FFFD.
        return [*(text.replace("\ufffd", "") for text in super().spellings()), *_BYTE_TOKENS]

    def token_for(self, text: str) -> str:
        from tokenizers import pre_tokenizers

        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        return "".join(token for token, _ in to_bytes.pre_tokenize_str(text))

    def _text(self, tokens: list[str]) -> str:
        from tokenizers import decoders

        return decoders.ByteLevel().decode(tokens)

    def _readable(self, token: str) -> str:
        return re.sub(r"\s", " ", self._text([token]))
