"""Shows a sentence to the model with stand-ins for its spans, and puts the spans back after."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pys2s.protection.numbers import changed_numbers
from pys2s.protection.spans import Kind, Passage, Shown, Span, has_letters
from pys2s.text.alphabet import LETTER

# Models copy three-digit numbers more surely than names. No two of these look alike.
STAND_INS = ("472", "319", "605", "957", "243", "716", "534", "160", "397", "621", "745", "209")
_LETTER = re.compile(LETTER)


class _Slot(NamedTuple):
    """One or more neighbouring spans, and what stands for them in the model's output."""

    token: str
    text: str  # what replaces the token
    spans: tuple[Span, ...]
    joins_previous: bool = False  # whether no space may come before it
    joins_next: bool = False

    @property
    def keeps_order(self) -> bool:
        return bool(_unmatched(self.spans)) or any(s.kind == Kind.POSITIONAL for s in self.spans)


class Attempt:
    """One way to show a sentence to the model.

    `source` is what the model reads; it is empty if there are too few `stand_ins`. With
    `substitutes_terms`, a glossary's terms are read as their translations.
    """

    def __init__(
        self, sentence: Passage, stand_ins: Iterable[str], substitutes_terms: bool
    ) -> None:
        self.sentence = sentence
        self._slots: list[_Slot] = []
        self._numbers: list[Span] = []  # those that are read as they are written
        self._left_out = [s.text for s in sentence.spans if s.shown == Shown.NOTHING and s.text]
        text = sentence.text
        unused = (each for each in stand_ins if each not in text)
        pieces, copied = [], 0
        for group in _groups(sentence):
            first, last = group[0], group[-1]
            if first.shown == Shown.NOTHING:
                shown = " "
            elif any(span.shown == Shown.STAND_IN for span in group):
                self._slots.append(self._slot(next(unused, ""), group))
                shown = _padded(self._slots[-1].token, text, first.start, last.end)
            else:
                is_substituted = first.kind != Kind.TERM or substitutes_terms
                shown = first.text if is_substituted else text[first.start : first.end]
                if first.kind == Kind.NUMBER:
                    self._numbers.append(first)
                else:
                    self._slots.append(self._slot(first.text, group))
            pieces += [text[copied : first.start], shown]
            copied = last.end
        self.is_possible = all(slot.token for slot in self._slots)
        self.source = "".join(pieces) + text[copied:] if self.is_possible else ""

    @property
    def unplaced(self) -> int:
        """The number of spans that go to the end of the output."""
        return len(self._left_out)

    def glossary_source(self) -> str:
        """Returns the sentence with only those terms that the search must produce."""
        required = {slot.spans[0] for slot in self._slots if slot.token == slot.text}
        text = self.sentence.text
        return self.sentence.rewritten(
            lambda s: text[s.start : s.end] if s.kind == Kind.TERM and s in required else " "
        )

    def lost_in(self, output: str) -> list[Span]:
        """Returns the spans that a translation has dropped, repeated, changed or misplaced."""
        if not self.is_possible:
            return [span for slot in self._slots for span in slot.spans]
        texts, tokens = self._split(output)
        expected = collections.Counter(slot.token for slot in self._slots)
        counts = collections.Counter(tokens)
        lost = [slot for slot in self._slots if counts[slot.token] != expected[slot.token]]
        if not lost:
            placed = [slot for slot in self._assign(tokens) if slot]
            if not self._is_well_ordered(placed) or self._has_emptied_tag(placed, texts):
                lost = [slot for slot in self._slots if slot.keeps_order]
        spans = [span for slot in lost for span in slot.spans]
        if self._numbers:
            spans += changed_numbers(self._numbers, "\0".join(texts))
        return list(dict.fromkeys(spans))

    def restore(self, output: str) -> str:
        """Returns a translation with each span in it once, even if the model lost some."""
        if not self._slots and not self._left_out:
            return output
        texts, tokens = self._split(output)
        placed = self._assign(tokens)
        for slot in self._slots:
            if slot not in placed:
                placed.append(slot)
                texts[-1:] = [texts[-1].rstrip() + " ", ""]
        if not self._is_well_ordered(list(filter(None, placed))):
            in_order = (slot for slot in self._slots if slot.keeps_order)
            placed = [next(in_order) if slot and slot.keeps_order else slot for slot in placed]
        restored = texts[0]
        for filler, following in zip(placed, texts[1:], strict=True):
            if filler is None or filler.joins_previous:
                restored = restored.rstrip(" ")
            if filler is not None:
                restored += filler.text
                following = following.lstrip(" ") if filler.joins_next else following
            restored += following
        return " ".join([restored.strip(" "), *self._left_out]).lstrip(" ")

    def _slot(self, token: str, group: tuple[Span, ...]) -> _Slot:
        first, last, text = group[0], group[-1], self.sentence.text
        before, after = text[first.start - 1 : first.start], text[last.end : last.end + 1]
        # A tag holds on to the words inside it. Anything else holds on to a word that it touched.
        joins_previous = (
            not before.isspace()
            if first.kind == Kind.CLOSING
            else first.kind != Kind.OPENING and _is_letter(before)
        )
        joins_next = (
            not after.isspace()
            if last.kind == Kind.OPENING
            else last.kind != Kind.CLOSING and _is_letter(after)
        )
        copied = self.sentence.cut(first.start, last.end).copied()
        return _Slot(token, copied, group, joins_previous, joins_next)

    def _split(self, output: str) -> tuple[list[str], list[str]]:
        """Returns the tokens of slots in an output, and the texts around them."""
        if not self._slots:
            return [output], []
        tokens = sorted(
            {slot.token for slot in self._slots}, key=lambda token: (-len(token), token)
        )
        parts = re.split(f"({'|'.join(map(_whole, tokens))})", output)
        return parts[::2], parts[1::2]

    def _assign(self, tokens: list[str]) -> list[_Slot | None]:
        """Returns the slot of each token, or None for one too many."""
        waiting = collections.defaultdict(list)
        for slot in reversed(self._slots):
            waiting[slot.token].append(slot)
        return [waiting[token].pop() if waiting[token] else None for token in tokens]

    def _has_emptied_tag(self, placed: list[_Slot], texts: list[str]) -> bool:
        """Returns whether the words between an opening tag and the next tag have gone elsewhere."""
        for (first, second), between in zip(itertools.pairwise(placed), texts[1:], strict=False):
            opening, following = first.spans[-1], second.spans[0]
            had_words = has_letters(self.sentence.text[opening.end : following.start])
            if (
                opening.kind == Kind.OPENING
                and following.tag
                and had_words
                and not any(map(str.isalnum, between))
            ):
                return True
        return False

    def _is_well_ordered(self, placed: list[_Slot]) -> bool:
        """Returns whether tags nest, and positional placeholders are in the source's order."""
        found = [span for slot in placed if slot.keeps_order for span in slot.spans]
        wanted = sorted(found)
        positional = [span for span in found if span.kind == Kind.POSITIONAL]
        if positional != sorted(positional):
            return False
        # A tag whose partner is in another sentence cannot move past any other.
        return found == wanted or not (_unmatched(wanted) or _unmatched(found))


def _groups(sentence: Passage) -> Iterator[tuple[Span, ...]]:
    """Yields the spans one by one, but together if they are to share a stand-in.

    Those are spans with no word between them, whose stand-ins would look like one long number.
    """
    runs: list[list[Span]] = []
    for span in sentence.spans:
        previous = runs[-1][-1] if runs else None
        if (
            previous
            and Shown.NOTHING not in (previous.shown, span.shown)
            and not has_letters(sentence.text[previous.end : span.start])
        ):
            runs[-1].append(span)
        else:
            runs.append([span])
    for run in runs:
        if any(span.shown == Shown.STAND_IN for span in run):
            yield tuple(run)
        else:
            yield from ((span,) for span in run)


def _unmatched(spans: Iterable[Span]) -> list[Span]:
    """Returns the opening and closing spans that are left once the nested pairs are removed."""
    left: list[Span] = []
    for span in spans:
        is_open = left and left[-1].kind == Kind.OPENING and left[-1].tag == span.tag
        if span.kind == Kind.CLOSING and is_open:
            left.pop()
        elif span.tag:
            left.append(span)
    return left


def _is_letter(character: str) -> bool:
    return bool(_LETTER.match(character))


def _padded(stand_in: str, text: str, start: int, end: int) -> str:
    """Returns a stand-in for text[start:end], with spaces where it would run into a word."""
    before, after = text[start - 1 : start], text[end : end + 1]
    left = " " if before.isalnum() or before in ("'", "’") else ""
    right = " " if after.isalnum() else ""
    return left + stand_in + right


def _whole(token: str) -> str:
    """Returns a pattern that finds a token, but not inside a longer word or number."""
    pattern = re.escape(token)
    if _is_letter(token[0]):
        pattern = rf"(?<!{LETTER})(?<!\d[.,]){pattern}"
    if _is_letter(token[-1]):
        pattern = rf"{pattern}(?!{LETTER}|[.,]\d)"
    return pattern
