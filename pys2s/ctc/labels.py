"""Turns a CTC model's labels into the text that each one adds, whichever way they mark words."""

import re
from collections.abc import Sequence

from pys2s.errors import InputError

_SILENT = {"<s>", "</s>", "<pad>", "<sos/eos>", "[PAD]", "[CLS]", "[SEP]"}
# SentencePiece's name for one byte of a letter that its vocabulary lacks.
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTABLE = sorted(set(range(256)) - set(_PRINTABLE))
_BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(_UNPRINTABLE)
}


def label_texts(labels: Sequence[str], blank: int) -> list[bytes]:
    """Returns each label's text in UTF-8, with a space wherever it marks a word's edge."""
    if not all(isinstance(label, str) for label in labels):
        raise InputError("labels must be strings")
    spoken = {i: label for i, label in enumerate(labels) if i != blank and label not in _SILENT}
    texts = dict(zip(spoken, _with_spaces(list(spoken.values())), strict=True))
    return [texts.get(i, b"") for i in range(len(labels))]


def _with_spaces(labels: list[str]) -> list[bytes]:
    """Detects how the labels mark word boundaries, and returns them with spaces instead."""

    def any_label_matches(pattern: str) -> bool:
        return any(re.fullmatch(pattern, label) for label in labels)

    if any_label_matches(r"##\w+"):  # WordPiece marks the pieces that continue a word.
        texts = [label[2:] if label.startswith("##") else f" {label}" for label in labels]
    elif any_label_matches(r"\w+@@"):  # subword-nmt marks the pieces that a word goes on after.
        texts = [label[:-2] if label.endswith("@@") else f"{label} " for label in labels]
    elif any_label_matches("Ġ[a-z]+") and _BYTE_OF_LETTER.keys() >= set("".join(labels)):
        return [bytes(map(_BYTE_OF_LETTER.__getitem__, label)) for label in labels]
    else:
        texts = [re.sub(r"^\|$|^<space>$|▁|</w>$", " ", label) for label in labels]
    return [
        bytes.fromhex(byte[1]) if (byte := _BYTE.fullmatch(text)) else text.encode()
        for text in texts
    ]
