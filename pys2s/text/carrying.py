"""Takes text that a model cannot read, such as emoji, out of a source, and puts it in the output.

Symbols at either end of a sentence are set aside. Anything else is replaced by a placeholder: a
first name, which a translation model tends to copy.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from pys2s.text.tokenizer import Tokenizer

_PLACEHOLDER_NAMES = (
    "Tom",
    "Marco",
    "Lena",
    "Boris",
    "Nina",
    "Oscar",
    "Vera",
    "Hugo",
    "Ida",
    "Kim",
)
# This matches a string that has one letter for the kind of each character of a sentence:
#   k  known, and part of a word      e  an unknown symbol, such as an emoji
#   p  punctuation or a known symbol  u  any other unknown character
#   m  a mark or joiner, which goes with its neighbour; white space stays a space
_UNREADABLE = re.compile(r"(?:km+(?=e)|e)[em]*|(?<![kum])[km]*u[kum]*(?:p+[km]*u[kum]*)*")
_KEYCAP = "\u20e3"


class MaskedSentence(NamedTuple):
    """A sentence as the model reads it, and the text that was taken out of it."""

    source: str  # what the model reads
    before: str  # set aside from the start
    after: str  # set aside from the end
    names: dict[str, str]  # the text that each placeholder stands for
    left_out: list[str]  # text that got no placeholder, and goes to the end

    def lost_in(self, text: str) -> bool:
        """Returns whether a translation has dropped or repeated any placeholder."""
        return any(len(re.findall(rf"\b{name}\b", text)) != 1 for name in self.names)

    def restore(self, text: str) -> str:
        """Returns a translation with the text that was taken out put back."""
        unrestored = dict(self.names)
        model_output = text
        if unrestored:
            pattern = rf"\b(?:{'|'.join(unrestored)})\b"
            text = re.sub(pattern, lambda name: unrestored.pop(name[0], self.names[name[0]]), text)
        # A prefix or a required phrase may have put some there already.
        before, *after = (
            "" if part in model_output else part
            for part in (self.before, *unrestored.values(), *self.left_out, self.after)
        )
        return " ".join(filter(None, (before, text, *after)))


class UnknownTextCopier:
    """Finds and replaces the text that a model's source vocabulary cannot spell."""

    def __init__(self, source_tokens: Iterable[str], target_tokens: Iterable[str]) -> None:
        self._alphabet, target_alphabet = map(_alphabet, (source_tokens, target_tokens))
        self._spells_bytes = "<0x00>" in source_tokens
        self._names = [
            name for name in _PLACEHOLDER_NAMES if set(name) <= self._alphabet & target_alphabet
        ]
        self._readable = set(self._alphabet)

    @classmethod
    def between(
        cls, source: Tokenizer | None, target: Tokenizer | None
    ) -> "UnknownTextCopier | None":
        """Returns the copier for a model with these tokenizers, or None if it lacks one."""
        return cls(source.spellings(), target.spellings()) if source and target else None

    def reads(self, sentence: str) -> bool:
        """Returns True if every character is already known to be readable.

        This is a quick check: after False, `take` may still find nothing to replace.
        """
        return self._readable.issuperset(sentence)

    def take(self, sentence: str, avoided: str | None) -> MaskedSentence | None:
        """Takes the unreadable text out of a sentence. Returns None if there is none.

        No placeholder is used that occurs in `avoided`, and none at all if that is None.
        """
        sentence = unicodedata.normalize("NFC", sentence)
        kinds = "".join(map(self._kind, sentence))
        if not (spans := _unreadable_spans(kinds, sentence)):
            return None
        gap_starts = [0, *(end for _, end in spans)]
        gap_ends = [*(start for start, _ in spans), len(kinds)]
        between = [slice(*gap) for gap in zip(gap_starts, gap_ends, strict=True)]
        if not any("k" in kinds[gap] for gap in between):
            return MaskedSentence("", " ".join(sentence.split()), "", {}, [])

        free_names = []
        if avoided is not None:
            free_names = [n for n in self._names if n.lower() not in avoided and n not in sentence]
        before = after = ""
        names = {}
        left_out = []
        source = sentence[between[0]]
        for i, (start, end) in enumerate(spans):
            text = sentence[start:end]
            replacement = " "
            at_start = i == 0 and "k" not in kinds[between[0]]
            at_end = i + 1 == len(spans) and "k" not in kinds[between[-1]]
            can_set_aside = "u" not in kinds[start:end] or not free_names
            if at_start and can_set_aside:
                before = text
            elif at_end and can_set_aside:
                after = text
            elif free_names:
                replacement = free_names.pop(0)
                names[replacement] = text
                # A placeholder must not run into a word beside it.
                if kinds[start - 1 : start] == "k":
                    replacement = " " + replacement
                if kinds[end : end + 1] == "k":
                    replacement += " "
            else:
                left_out.append(text)
            source += replacement + sentence[between[i + 1]]
        return MaskedSentence(" ".join(source.split()), before, after, names, left_out)

    def _kind(self, character: str) -> str:
        """Returns a character's kind, as listed at `_UNREADABLE`, and remembers a readable one."""
        category = unicodedata.category(character)
        if character.isspace() or (category in ("Cc", "Cf") and not _joins_emoji(character)):
            kind = " "
        elif category[0] == "P":
            kind = "p"
        elif character in self._alphabet or self._alphabet.issuperset(
            unicodedata.normalize("NFKC", character)
        ):
            kind = "k" if category[0] in "LNM" else "p"
        elif character == _KEYCAP or category in ("So", "Sk", "Cn", "Co"):
            return "e"
        elif category[0] in "MC":
            return "m"
        elif (
            self._spells_bytes
            and unicodedata.name(character, "").startswith("LATIN")
            and self._names
        ):
            kind = "k"
        else:
            return "u"
        self._readable.add(character)
        return kind


def _alphabet(tokens: Iterable[str]) -> set[str]:
    """Returns the characters of a vocabulary's tokens, other than special and byte tokens."""
    special = re.compile(r"<(0x..|unk|pad|/?s)>")
    return set("".join(token for token in tokens if not special.fullmatch(token)))


def _joins_emoji(character: str) -> bool:
    return character == "\u200d" or character >= "\U000e0020"


def _unreadable_spans(kinds: str, sentence: str) -> list[tuple[int, int]]:
    """Returns the (start, end) of each run of unreadable text.

    Runs with only spaces or commas between them are one span.
    """
    spans: list[tuple[int, int]] = []
    for match in _UNREADABLE.finditer(kinds):
        start, end = match.span()
        if spans and not sentence[spans[-1][1] : start].strip(" ,、，"):
            start = spans.pop()[0]
        spans.append((start, end))
    return spans
