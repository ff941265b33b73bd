"""Reads the files in which transformers saves a tokenizer."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pys2s.errors import ModelError, Pys2sError, is_out_of_memory

# A folder has a tokenizer if it has any of these.
VOCABULARY_FILES = (
    "tokenizer.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "vocab.json",
    "target_vocab.json",
    "merges.txt",
)
SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")

_USUAL_SPECIAL_TOKENS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "pad_token": "<pad>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
    "sep_token": "</s>",
    "cls_token": "<s>",
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns an error in its block into one line that names the file."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    # The tokenizers library reports bad data as a plain Exception.
    except Exception as error:
        if isinstance(error, (Pys2sError, ImportError)) or is_out_of_memory(error):
            raise
        raise ModelError(f"{path} is damaged") from error


def read_optional_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty one if there is no such file."""
    if not path.exists():
        return {}
    with reading(path):
        return dict(json.loads(path.read_bytes()).items())


def read_vocabulary(path: Path) -> dict[str, int]:
    """Returns the id of each token in a file such as vocab.json."""
    with reading(path):
        return checked_ids(json.loads(path.read_bytes()))


def checked_ids(vocabulary: dict[str, int]) -> dict[str, int]:
    """Returns a vocabulary, after checking that it maps text to ids."""
    if not all(type(token) is str and type(i) is int and i >= 0 for token, i in vocabulary.items()):
        raise ValueError("a vocabulary must map text to ids")
    return vocabulary


class TokenizerSettings:
    """What a folder says about its tokenizer, apart from the vocabulary itself.

    Versions of transformers differ in which file they keep each of these in.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.options: dict[str, Any] = {}  # from tokenizer_config.json
        self.roles = dict(_USUAL_SPECIAL_TOKENS)  # the token for "eos_token", and so on
        self.special_tokens = set(self.roles.values())
        self.added_ids: dict[str, int] = {}  # the tokens added to the subword model's own

        if (folder / "added_tokens.json").exists():
            self.added_ids |= read_vocabulary(folder / "added_tokens.json")
        with reading(folder / "special_tokens_map.json"):
            self._note_special_tokens(read_optional_json(folder / "special_tokens_map.json"))
        with reading(folder / "tokenizer_config.json"):
            self.options = read_optional_json(folder / "tokenizer_config.json")
            self._note_special_tokens(self.options)
            for index, entry in self.options.get("added_tokens_decoder", {}).items():
                self._note_added_token(int(index), entry)
        if (folder / "tokenizer.json").exists():
            with reading(folder / "tokenizer.json"):
                for entry in _added_tokens(folder / "tokenizer.json"):
                    self._note_added_token(entry["id"], entry)

    def text_option(self, name: str) -> str | None:
        """Returns an option of tokenizer_config.json, if it is there and is text."""
        value = self.options.get(name)
        return value if isinstance(value, str) else None

    def _note_special_tokens(self, options: dict[str, Any]) -> None:
        for role in self.roles:
            if options.get(role):
                self.roles[role] = _content(options[role])
        self.special_tokens.update(self.roles.values())
        for name in ("additional_special_tokens", "extra_special_tokens"):
            tokens = options.get(name) or []
            if isinstance(tokens, dict):
                tokens = tokens.values()
            self.special_tokens.update(map(_content, tokens))

    def _note_added_token(self, index: int, entry: dict[str, Any]) -> None:
        self.added_ids |= checked_ids({entry["content"]: index})
        if entry.get("special"):
            self.special_tokens.add(entry["content"])


def _content(token: str | dict[str, Any]) -> str:
    """Returns the text of a token that is saved either as text or with its flags."""
    return token if isinstance(token, str) else token["content"]


def _added_tokens(path: Path) -> list[dict[str, Any]]:
    """Returns tokenizer.json's added tokens, without parsing the megabytes that follow them."""
    data = path.read_bytes()
    key = re.search(rb'"added_tokens"\s*:\s*', data)
    if not key:
        return json.loads(data).get("added_tokens", [])
    # Latin-1 takes a byte a character, so it is quick, and tells where the list's bytes end.
    _, end = json.JSONDecoder().raw_decode(data.decode("latin-1"), key.end())
    return json.loads(data[key.end() : end])
