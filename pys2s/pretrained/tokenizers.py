"""Loads the tokenizers and the languages of a pretrained model's folder."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pys2s.errors import ModelError
from pys2s.pretrained import language_tables, splitters
from pys2s.pretrained.language_codes import two_letter_code
from pys2s.pretrained.languages import (
    Languages,
    MarianLanguages,
    NoLanguages,
    PromptLanguages,
    TokenLanguages,
)
from pys2s.pretrained.splitters import SentencePieceSplitter, Splitter
from pys2s.pretrained.subword_tokenizers import ByteLevelTokenizer, PretrainedTokenizer
from pys2s.pretrained.tokenizer_files import (
    VOCABULARY_FILES,
    TokenizerSettings,
    read_optional_json,
    read_vocabulary,
    reading,
)
from pys2s.text.tokenizer import Tokenizer


class Tokenizers(NamedTuple):
    """A model's tokenizers, which may be one object, and the way it is told its languages."""

    source: Tokenizer
    target: Tokenizer
    languages: Languages


def load_tokenizers(
    folder: Path, config: dict[str, Any], source_size: int, target_size: int
) -> Tokenizers | None:
    """Reads a folder's tokenizers, or returns None if it has none.

    `config` is the folder's config.json, and the sizes are the numbers of rows in the embeddings.
    """
    if not any((folder / name).exists() for name in VOCABULARY_FILES):
        return None
    settings = TokenizerSettings(folder)
    # The model's type is the last resort, as NLLB shares M2M100's, and mBART-50 shares mBART-25's.
    name = (
        settings.text_option("tokenizer_class")
        or config.get("tokenizer_class")
        or config.get("model_type")
    )
    family = str(name).removesuffix("Fast").removesuffix("Tokenizer").replace("_", "").lower()
    if family not in _FAMILIES:
        raise ModelError(
            f"{folder} has a tokenizer of the kind {name!r:.40}; "
            "those of Marian, BART, mBART, M2M100, NLLB and T5 are supported"
        )
    return _FAMILIES[family](_Loader(settings, config, source_size, target_size))


class _Loader:
    """Has a method that loads each family's tokenizers from one folder."""

    def __init__(
        self,
        settings: TokenizerSettings,
        config: dict[str, Any],
        source_size: int,
        target_size: int,
    ) -> None:
        self._settings, self._folder, self._config = settings, settings.folder, config
        self._source_size, self._target_size = source_size, target_size
        self._special_tokens = set(settings.special_tokens)

    def marian(self) -> Tokenizers:
        settings = self._settings
        vocabulary = settings.added_ids | read_vocabulary(self._folder / "vocab.json")
        self._special_tokens.update(
            token for token in vocabulary if token.startswith(">>") and token.endswith("<<")
        )
        source_splitter = SentencePieceSplitter(self._folder / "source.spm")
        target_splitter = SentencePieceSplitter(self._folder / "target.spm")
        if settings.options.get("separate_vocabs"):
            target_vocabulary = read_vocabulary(self._folder / "target_vocab.json")
        else:
            target_vocabulary = vocabulary
        if target_vocabulary is vocabulary and source_splitter.digest == target_splitter.digest:
            source, target = self._both_sides(source_splitter, vocabulary)
        else:
            source = self._tokenizer(source_splitter, vocabulary, self._source_size)
            target = self._tokenizer(target_splitter, target_vocabulary, self._target_size)
        languages = MarianLanguages(
            self._id(source, "eos_token"),
            _language_ids(source, ">>(.+)<<"),
            settings.text_option("source_lang"),
            settings.text_option("target_lang"),
        )
        return Tokenizers(source, target, languages)

    def bart(self) -> Tokenizers:
        add_prefix_space = bool(self._settings.options.get("add_prefix_space"))
        splitter, vocabulary = splitters.read_byte_level_bpe(self._folder, add_prefix_space)
        vocabulary |= self._settings.added_ids
        source, target = self._both_sides(splitter, vocabulary, ByteLevelTokenizer)
        languages = NoLanguages(self._id(source, "bos_token"), self._id(source, "eos_token"))
        return Tokenizers(source, target, languages)

    def t5(self) -> Tokenizers:
        with reading(self._folder / "tokenizer_config.json"):
            count = min(self._settings.options.get("extra_ids", 100), self._source_size)
            sentinels = [f"<extra_id_{i}>" for i in reversed(range(count))]
        self._special_tokens.update(sentinels)
        # mT5 has its sentinels among SentencePiece's own pieces.
        self._special_tokens.update(f"▁<extra_id_{i}>" for i in range(100))
        source, target = self._from_sentencepiece("spiece.model", lambda pieces: pieces + sentinels)
        with reading(self._folder / "config.json"):
            languages = PromptLanguages(self._id(source, "eos_token"), self._config)
        return Tokenizers(source, target, languages)

    def m2m100(self) -> Tokenizers:
        splitter = SentencePieceSplitter(self._folder / "sentencepiece.bpe.model")
        vocabulary = read_vocabulary(self._folder / "vocab.json")
        with reading(self._folder / "tokenizer_config.json"):
            codes = language_tables.M2M100[self._settings.text_option("language_codes") or "m2m100"]
        ids = {f"__{code}__": index for index, code in enumerate(codes, len(vocabulary))}
        self._special_tokens.update(ids)
        source, target = self._both_sides(splitter, self._settings.added_ids | vocabulary | ids)
        return Tokenizers(source, target, self._languages(source, "__(.+)__", "first", "forced"))

    def nllb(self) -> Tokenizers:
        source, target = self._from_fairseq(language_tables.NLLB)
        # Some models were fine-tuned while transformers put the language in the wrong place.
        is_legacy = self._settings.options.get("legacy_behaviour")
        languages = self._languages(source, _OWN_CODE, "last" if is_legacy else "first", "forced")
        return Tokenizers(source, target, languages)

    def mbart25(self) -> Tokenizers:
        source, target = self._from_fairseq(language_tables.MBART_25)
        return Tokenizers(source, target, self._languages(source, _OWN_CODE, "last", "start"))

    def mbart50(self) -> Tokenizers:
        source, target = self._from_fairseq(language_tables.MBART_50)
        return Tokenizers(source, target, self._languages(source, _OWN_CODE, "first", "forced"))

    def _from_fairseq(self, codes: Sequence[str]) -> tuple[Tokenizer, Tokenizer]:
        """Loads tokenizers with fairseq's ids: SentencePiece's, shifted by one."""
        self._special_tokens.update(codes)
        return self._from_sentencepiece(
            "sentencepiece.bpe.model",
            lambda pieces: ["<s>", "<pad>", "</s>", "<unk>", *pieces[3:], *codes, "<mask>"],
        )

    def _from_sentencepiece(
        self, name: str, arrange: Callable[[list[str]], list[str]]
    ) -> tuple[Tokenizer, Tokenizer]:
        """Loads tokenizers from the SentencePiece model `name`, or from tokenizer.json.

        SentencePiece is faster and smaller, so it is used unless the vocabulary was changed after
        it was made. `arrange` turns its pieces into the model's tokens.
        """
        added_ids = self._settings.added_ids
        converted = self._folder / "tokenizer.json"
        if (self._folder / name).exists() or not converted.exists():
            original = SentencePieceSplitter(self._folder / name)
            pieces = original.pieces()
            vocabulary = {token: index for index, token in enumerate(arrange(pieces))}
            is_unchanged = (
                len(pieces) <= self._source_size and added_ids.items() <= vocabulary.items()
            )
            if is_unchanged or not converted.exists():
                vocabulary |= added_ids
                return self._both_sides(original, vocabulary)
        splitter, vocabulary = splitters.read_converted_sentencepiece(
            converted, self._special_tokens
        )
        vocabulary |= added_ids
        return self._both_sides(splitter, vocabulary)

    def _both_sides(
        self,
        splitter: Splitter,
        vocabulary: dict[str, int],
        kind: type[PretrainedTokenizer] = PretrainedTokenizer,
    ) -> tuple[Tokenizer, Tokenizer]:
        """Returns the source's and the target's tokenizers, where they share a vocabulary."""
        source = self._tokenizer(splitter, vocabulary, self._source_size, kind)
        if self._target_size == self._source_size:
            return source, source
        return source, self._tokenizer(splitter, vocabulary, self._target_size, kind)

    def _tokenizer(
        self,
        splitter: Splitter,
        vocabulary: dict[str, int],
        size: int,
        kind: type[PretrainedTokenizer] = PretrainedTokenizer,
    ) -> Tokenizer:
        """Returns a tokenizer that has one token for each of an embedding's `size` rows."""
        tokens = [""] * size
        for token, index in vocabulary.items():
            if index < size:
                tokens[index] = token
        unused = [index for index, token in enumerate(tokens) if not token]
        for index in unused:
            tokens[index] = f"<unused_{index}>"

        def has_row(token: str) -> bool:
            return vocabulary.get(token, size) < size and tokens[vocabulary[token]] == token

        unknown = self._settings.roles["unk_token"]
        if not has_row(unknown):
            raise self._missing(unknown)
        special = filter(has_row, self._special_tokens - {unknown})
        added_words = filter(has_row, self._settings.added_ids.keys() - self._special_tokens)
        special_ids = [vocabulary[token] for token in special] + unused
        return kind(splitter, tokens, vocabulary[unknown], special_ids, list(added_words))

    def _id(self, tokenizer: Tokenizer, role: str) -> int:
        """Returns the id of the special token that has a role such as "eos_token"."""
        token = self._settings.roles[role]
        for index in tokenizer.special_ids:
            if tokenizer.tokens[index] == token:
                return index
        raise self._missing(token)

    def _missing(self, token: str) -> ModelError:
        return ModelError(
            f"the vocabulary in {self._folder} has no {token} within the model's size"
        )

    def _languages(
        self,
        tokenizer: Tokenizer,
        pattern: str,
        source_place: Literal["first", "last"],
        target_place: Literal["forced", "start"],
    ) -> TokenLanguages:
        """Returns a multilingual model's languages, with any defaults that fine-tuning left."""
        ids = _language_ids(tokenizer, pattern)
        if not ids:
            raise self._missing("language token")
        source = self._settings.text_option("src_lang")
        target = self._settings.text_option("tgt_lang")
        # transformers fills in English when it is told no language, so that alone shows nothing.
        if two_letter_code(source) == "en" and target in (None, source):
            source = target = None
        generation = self._config | read_optional_json(self._folder / "generation_config.json")
        key = "forced_bos_token_id" if target_place == "forced" else "decoder_start_token_id"
        target = next((code for code in ids if ids[code] == generation.get(key)), target)
        eos_id = self._id(tokenizer, "eos_token")
        return TokenLanguages(eos_id, ids, source_place, target_place, source, target)


# A token that is a language's code and nothing else, such as de_DE or deu_Latn.
_OWN_CODE = "([a-z]{2,3}_[A-Z][A-Za-z]+)"

# By the name of the tokenizer's class or of the model's type, in lower-case letters and digits.
_FAMILIES = {
    "marian": _Loader.marian,
    "bart": _Loader.bart,
    "roberta": _Loader.bart,
    "mbart": _Loader.mbart25,
    "mbart50": _Loader.mbart50,
    "m2m100": _Loader.m2m100,
    "nllb": _Loader.nllb,
    "t5": _Loader.t5,
    "mt5": _Loader.t5,
}


def _language_ids(tokenizer: Tokenizer, pattern: str) -> dict[str, int]:
    """Returns the ids of the special tokens that fit a pattern, by the code that it captures."""
    matches = {i: re.fullmatch(pattern, tokenizer.tokens[i]) for i in sorted(tokenizer.special_ids)}
    return {match[1]: index for index, match in matches.items() if match}
