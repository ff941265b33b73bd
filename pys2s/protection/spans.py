"""A text with the spans in it that must survive translation."""

import bisect
import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Kind(enum.Enum):
    LITERAL = "a URL, a file name, a named placeholder, or a word in an unseen script"
    POSITIONAL = "a placeholder such as %s, which must keep its place among the others"
    OPENING = "an opening tag, or its like in Markdown"
    CLOSING = "a closing one"
    BREAK = "a line break, or a tag that ends a sentence"
    NUMBER = "it survives if its value does"
    TERM = "a glossary's term"
    SYMBOL = "one that the model has never seen, such as an emoji"


class Shown(enum.Enum):
    """What the model reads in a span's place."""

    AS_WRITTEN = enum.auto()
    STAND_IN = enum.auto()
    NOTHING = enum.auto()  # The span's text goes to the end of the output.


class Span(NamedTuple):
    start: int
    end: int
    kind: Kind
    text: str  # what the output must hold: the span itself, or a term's translation
    tag: str = ""  # what an opening span and its closing one have in common
    shown: Shown = Shown.AS_WRITTEN


class Passage(NamedTuple):
    """A line or a part of one. Its spans are in order, and do not overlap."""

    text: str
    spans: tuple[Span, ...] = ()

    def cut(self, start: int, end: int) -> "Passage":
        """Returns a part of this passage. Neither end may lie inside a span."""
        first, last = (bisect.bisect_left(self.spans, (place,)) for place in (start, end))
        spans = tuple(
            span._replace(start=span.start - start, end=span.end - start)
            for span in self.spans[first:last]
        )
        return Passage(self.text[start:end], spans)

    def rewritten(self, replace: Callable[[Span], str]) -> str:
        """Returns the text with each span replaced."""
        pieces, copied = [], 0
        for span in self.spans:
            pieces += [self.text[copied : span.start], replace(span)]
            copied = span.end
        return "".join(pieces) + self.text[copied:]

    def blanked(self) -> str:
        """Returns the text with a space for each character of a span."""
        return self.rewritten(lambda span: " " * (span.end - span.start))

    def copied(self) -> str:
        """Returns the output for a passage that the model does not read."""
        return self.rewritten(lambda span: span.text)

    def showing(self, spans: Iterable[Span], shown: Shown) -> "Passage":
        """Returns this passage with some of its spans shown to the model in another way."""
        chosen = set(spans)
        changed = (span._replace(shown=shown) if span in chosen else span for span in self.spans)
        return Passage(self.text, tuple(changed))

    def with_spans(self, more: Iterable[Span]) -> "Passage":
        """Returns this passage with more spans.

        A span that lies within another is dropped, and two that partly overlap become one.
        """
        kept: list[Span] = []
        for span in sorted([*self.spans, *more], key=lambda span: (span.start, -span.end)):
            if not kept or span.start >= kept[-1].end:
                kept.append(span)
            elif span.end > kept[-1].end:
                start = kept.pop().start
                kept.append(Span(start, span.end, Kind.POSITIONAL, self.text[start : span.end]))
        return Passage(self.text, tuple(kept))


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))
