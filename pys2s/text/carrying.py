"""Carries what a model cannot read, such as emoji and other scripts, around it.

Symbols at either end of a sentence are set aside. Anything else goes through under a name.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_NAMES = ("Tom", "Marco", "Lena", "Boris", "Nina", "Oscar", "Vera", "Hugo", "Ida", "Kim")
# Each character is read as: k, known and part of a word; p, known punctuation; a space; e, an
# unknown symbol; u, any other unknown; m, a mark or joiner, which goes with its neighbour.
_UNREADABLE = re.compile(r"(?:km+(?=e)|e)[em]*|(?<![kum])[km]*u[kum]*(?:p+[km]*u[kum]*)*")
_KEYCAP = "\u20e3"


class Carried(NamedTuple):
    source: str  # what the model reads
    before: str
    after: str
    names: dict[str, str]  # what each name stands for
    left_out: list[str]  # what has no name, and goes to the end

    def lost_in(self, text: str) -> bool:
        return any(len(re.findall(rf"\b{name}\b", text)) != 1 for name in self.names)

    def restore(self, text: str) -> str:
        waiting, written = dict(self.names), text
        if waiting:
            pattern = rf"\b(?:{'|'.join(waiting)})\b"
            text = re.sub(pattern, lambda name: waiting.pop(name[0], self.names[name[0]]), text)
        # A prefix or a required phrase may have put some there already.
        before, *after = (
            "" if part in written else part
            for part in (self.before, *waiting.values(), *self.left_out, self.after)
        )
        return " ".join(filter(None, (before, text, *after)))


class Carrier:
    def __init__(self, source_tokens: Iterable[str], target_tokens: Iterable[str]) -> None:
        self._alphabet, written = map(_alphabet, (source_tokens, target_tokens))
        self._spells_bytes = "<0x00>" in source_tokens
        self._names = [name for name in _NAMES if set(name) <= self._alphabet & written]
        self._readable = set(self._alphabet)

    def reads(self, sentence: str) -> bool:
        """A quick check, which knows only the characters that were met before."""
        return self._readable.issuperset(sentence)

    def take(self, sentence: str, avoided: str | None) -> Carried | None:
        """None if the model can read it all. Uses no name that is in `avoided`; or none at all."""
        sentence = unicodedata.normalize("NFC", sentence)
        kinds = "".join(map(self._kind, sentence))
        if not (spans := _unreadable_spans(kinds, sentence)):
            return None
        gaps = zip(
            [0, *(end for _, end in spans)], [*(s for s, _ in spans), len(kinds)], strict=True
        )
        between = [slice(*gap) for gap in gaps]
        if not any("k" in kinds[gap] for gap in between):
            return Carried("", " ".join(sentence.split()), "", {}, [])

        names_allowed = (
            () if avoided is None else (n for n in self._names if n.lower() not in avoided)
        )
        free = [name for name in names_allowed if name not in sentence]
        edges, names, left_out, source = ["", ""], {}, [], sentence[between[0]]
        for i, (start, end) in enumerate(spans):
            text, stand_in = sentence[start:end], " "
            first = i == 0 and "k" not in kinds[between[0]]
            last = i + 1 == len(spans) and "k" not in kinds[between[-1]]
            if (first or last) and ("u" not in kinds[start:end] or not free):
                edges[not first] = text
            elif free:
                stand_in = free.pop(0)
                names[stand_in] = text
                touches = (kinds[start - 1 : start] == "k", kinds[end : end + 1] == "k")
                stand_in = f"{' ' * touches[0]}{stand_in}{' ' * touches[1]}"
            else:
                left_out.append(text)
            source += stand_in + sentence[between[i + 1]]
        return Carried(" ".join(source.split()), edges[0], edges[1], names, left_out)

    def _kind(self, character: str) -> str:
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
    special = re.compile(r"<(0x..|unk|pad|/?s)>")
    return set("".join(token for token in tokens if not special.fullmatch(token)))


def _joins_emoji(character: str) -> bool:
    return character == "\u200d" or character >= "\U000e0020"


def _unreadable_spans(kinds: str, sentence: str) -> list[tuple[int, int]]:
    """Neighbours with only spaces or a comma between them are one span."""
    spans: list[tuple[int, int]] = []
    for match in _UNREADABLE.finditer(kinds):
        start, end = match.span()
        if spans and not sentence[spans[-1][1] : start].strip(" ,、，"):
            start = spans.pop()[0]
        spans.append((start, end))
    return spans
