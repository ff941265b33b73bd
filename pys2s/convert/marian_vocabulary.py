"""Reads a Marian vocabulary file as Marian does."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import sentencepiece
import yaml

from pys2s.errors import ModelError
from pys2s.model.storage import reading

# Marian writes each entry on a line: a bare or double-quoted word, a colon and its id.
_ENTRY = re.compile(r"""(?P<word>"(?:[^"\\]|\\.)*"|[^"'{#? ].*?|\?[^ ].*?) *: +(?P<id>\d+)\s*""")
# What Marian leaves unescaped, though YAML forbids it or takes it for a line break.
_NOT_YAML = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
# Every key is a word to this loader, even "no" and "1.0".
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Vocabulary(NamedTuple):
    path: Path
    words: dict[int, str]
    eos_id: int
    unk_id: int


def read_vocabulary(path: Path, size: int) -> Vocabulary:
    """Reads a SentencePiece model, a YAML or JSON mapping, or a list of words, by the file's name.

    `size` is the number of words that the model has room for.
    """
    with reading(path, yaml.YAMLError, AttributeError, RuntimeError):
        if path.suffix == ".fsv":
            raise ModelError("factored vocabularies are not supported")
        if path.suffix == ".spm":
            model = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
            words = dict(enumerate(model.id_to_piece(list(range(len(model))))))
            eos, unk = model.eos_id(), model.unk_id()
        else:
            # Marian's YAML writer spells DEL in these two bytes, which are not valid UTF-8.
            text = path.read_bytes().replace(b"\xc1\xbf", b"\x7f").decode("utf-8-sig", "replace")
            lines = [line.removesuffix("\r") for line in text.split("\n")]
            is_mapping = path.suffix in (".yml", ".yaml", ".json")
            if is_mapping:
                words = {int(id): word for word, id in _mapping(text, lines, path.suffix).items()}
            else:
                words = dict(enumerate(dict.fromkeys(filter(None, lines))))
            ids = {word: id for id, word in words.items()}
            # In a mapping, Nematus's names or a gap at these ids come before Marian's own names.
            eos = 0 if is_mapping and words.get(0, "eos") == "eos" else ids.get("</s>", -1)
            unk = 1 if is_mapping and words.get(1, "UNK") == "UNK" else ids.get("<unk>", -1)
        for name, id in (("</s>", eos), ("<unk>", unk)):
            if not 0 <= id < size:
                raise ModelError(f"{name} is not among the model's {size:,} words")
    return Vocabulary(path, words, eos, unk)


def _mapping(text: str, lines: list[str], suffix: str) -> dict[str, str | int]:
    """Returns each word's id. Tries line by line first, since Marian's YAML is often invalid."""
    entries = [_ENTRY.fullmatch(line) for line in lines if line]
    if all(entries):
        return {_unquoted(entry["word"]): entry["id"] for entry in entries if entry}
    return json.loads(text, strict=False) if suffix == ".json" else yaml.load(text, _LOADER)


def _unquoted(word: str) -> str:
    """Returns a word without its double quotes and YAML escapes, if it has them."""
    if not word.startswith('"'):
        return word
    return yaml.load(_NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", word), _LOADER)
