"""Cuts a line into the sentences that the model reads, and the text between them that is copied."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pys2s.protection.framing import BRACKETS, Frame
from pys2s.protection.numbers import find_numbers
from pys2s.protection.patterns import find_markup, with_plain_spelling
from pys2s.protection.spans import Kind, Passage, Shown, Span
from pys2s.text.alphabet import Alphabet
from pys2s.text.glossary import Glossary
from pys2s.text.sentences import split_sentences, without_final_marks
from pys2s.text.tokenizer import is_in_capitals

# A line without any of these has no span and no frame.
_UNUSUAL = re.compile(r"[^\w ,'’.?!\u00a0\u202f-]|[\d_]|\.\w|--|^(?:\W|\w{1,4}\. )|[,-]\s*$")
# A model that cannot spell one of these has no way to say it in other words.
_SIGNS = re.compile(r"[()\[\]{}]|[#%&*/@\\_§]+")


class Layout(NamedTuple):
    """A text's sentences, and the gaps before, between and after them.

    A single sentence with nothing around it has no `gaps`.
    """

    sentences: list[Passage]
    gaps: Sequence[Passage] = ()

    def outputs(self, translations: Sequence[str]) -> list[str]:
        """Returns the output for each gap and each sentence, in turn."""
        outputs = [self.copied(0)]
        for index, text in enumerate(translations):
            outputs += [self.sentence_output(index, text), self.copied(index + 1)]
        return outputs

    def sentence_output(self, index: int, translation: str) -> str:
        """Returns a sentence's translation, less a full stop that the model added to a fragment."""
        source = self.sentences[index].text
        if without_final_marks(source) == source and self.copied(index + 1).strip():
            return re.sub(r"(?<![\w.])(\w+)\.$", r"\1", translation)
        return translation

    def copied(self, index: int) -> str:
        """Returns the output for one gap. Plain white space is tidied."""
        gap = self.gaps[index] if self.gaps else Passage("")
        is_first, is_last = index == 0, index == len(self.sentences)
        if not gap.spans and not gap.text.strip():
            return "" if is_first or is_last else " "
        text = gap.copied()
        # An elided word, such as l', needs a space after it once it is translated.
        if not is_first and self.sentences[index - 1].text.endswith(("'", "’")) and gap.spans:
            text = text if gap.spans[0].start or gap.spans[0].kind == Kind.CLOSING else " " + text
        return text


class LineCutter(NamedTuple):
    """Finds a line's spans and sentences, as one call's options ask."""

    splits: bool
    language: str | None
    protects: bool
    carries: bool  # emoji and unseen scripts
    patterns: Sequence[re.Pattern[str]]
    glossary: Glossary | None
    source_alphabet: Alphabet | None  # Both are None if nothing is protected or carried.
    target_alphabet: Alphabet | None

    def lay_out(self, line: str) -> Layout:
        if self._is_plain(line):
            parts = split_sentences(line, self.language) if self.splits else [line]
            if len(parts) == 1:
                return Layout([Passage(line)])
            return Layout(list(map(Passage, parts)), [Passage("")] * (len(parts) + 1))
        if self.protects:
            line = with_plain_spelling(line)
        # Indentation stays only before a frame, such as a list's mark.
        passage = self._find_spans(line.rstrip().lstrip("\r\n") if self.source_alphabet else line)
        breaks = [span for span in passage.spans if span.kind == Kind.BREAK]
        blocks = _between(breaks, len(passage.text))
        return self._framed(
            passage, (p for block in blocks for p in self._sentences(passage, *block))
        )

    def around(self, sentence: Passage, spans: Iterable[Span]) -> Layout:
        """Returns the layout in which these spans are copied, and the rest is translated."""
        return self._framed(sentence, _between(sorted(spans), len(sentence.text)))

    def _is_plain(self, line: str) -> bool:
        if self.glossary or self.patterns or (self.protects and _UNUSUAL.search(line)):
            return False
        return not (self.carries and self.source_alphabet) or self.source_alphabet.reads(line)

    def _find_spans(self, line: str) -> Passage:
        found = list(self._terms(line))
        if self.protects:
            found += find_markup(line)
            for pattern in self.patterns:
                matches = (match for match in pattern.finditer(line) if match[0])
                found += [Span(*match.span(), Kind.LITERAL, match[0]) for match in matches]
        passage = Passage(line).with_spans(found)
        if self.protects:
            # A NUL, unlike a space, cannot join two numbers or make a hyphen a sign.
            rest = passage.rewritten(
                lambda span: " " * len(span.text) if span.tag else "\0" * (span.end - span.start)
            )
            passage = passage.with_spans(find_numbers(rest))
        if not (self.source_alphabet and self.target_alphabet):
            return passage
        passage = passage.with_spans(self._unreadable(passage.blanked(), self.source_alphabet))
        in_capitals = self.glossary is not None and is_in_capitals(passage.blanked())
        return passage.showing(
            (span for span in passage.spans if not self._can_be_read(span, in_capitals)),
            Shown.STAND_IN,
        )

    def _terms(self, line: str) -> Iterator[Span]:
        for start, end, translation in self.glossary.find(line) if self.glossary else ():
            if isinstance(translation, str) and translation.strip():
                yield Span(start, end, Kind.TERM, translation)

    def _unreadable(self, text: str, alphabet: Alphabet) -> Iterator[Span]:
        for start, end, is_symbol in alphabet.unreadable(text) if self.carries else ():
            yield Span(start, end, Kind.SYMBOL if is_symbol else Kind.LITERAL, text[start:end])
        for match in _SIGNS.finditer(text) if self.protects else ():
            sign = match[0]
            if alphabet.spells(sign):
                continue
            if sign in BRACKETS:
                yield Span(*match.span(), Kind.OPENING, sign, BRACKETS[sign])
            elif sign in BRACKETS.values():
                yield Span(*match.span(), Kind.CLOSING, sign, sign)
            else:
                yield Span(*match.span(), Kind.SYMBOL, sign)

    def _can_be_read(self, span: Span, in_capitals: bool) -> bool:
        """Returns whether the model should first get the span as it is written."""
        assert self.source_alphabet and self.target_alphabet
        if span.kind == Kind.NUMBER:
            return True
        if span.kind == Kind.TERM:
            return self.target_alphabet.spells(span.text) and not in_capitals
        return self.source_alphabet.spells(span.text) and self.target_alphabet.spells(span.text)

    def _sentences(self, line: Passage, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yields where each sentence of a part of the line starts and ends."""
        block = line.cut(start, end)
        cuts = {0, end - start}
        if self.splits:
            parts = split_sentences(block.rewritten(lambda s: _filler(block, s)), self.language)
            cuts.update(
                _moved_cut(block, cut) for cut in itertools.accumulate(map(len, parts[:-1]))
            )
        return itertools.pairwise(start + cut for cut in sorted(cuts))

    def _framed(self, passage: Passage, places: Iterable[tuple[int, int]]) -> Layout:
        """Returns the layout whose sentences are at these places, less their frames."""
        frame = Frame(self.protects, self.carries)
        sentences, gaps, copied = [], [], 0
        for start, end in places:
            first, last = 0, end - start
            if self.source_alphabet:
                first, last = frame.core(passage.cut(start, end))
            if first < last:
                gaps.append(passage.cut(copied, start + first))
                sentences.append(passage.cut(start + first, start + last))
                copied = start + last
        gaps.append(passage.cut(copied, len(passage.text)))
        if len(sentences) == 1 and not any(gap.text.strip() or gap.spans for gap in gaps):
            return Layout(sentences)
        return Layout(sentences, gaps)


def _between(spans: Sequence[Span], length: int) -> list[tuple[int, int]]:
    """Returns the start and end of the text before, between and after the spans."""
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), length]
    return list(zip(starts, ends, strict=True))


def _filler(passage: Passage, span: Span) -> str:
    """Returns what the sentence splitter sees of a span: a tag is space, and a URL is a name."""
    length = span.end - span.start
    if span.tag and span.text not in "()[]":
        return " " * length
    if span.kind in (Kind.LITERAL, Kind.POSITIONAL):
        return "9" if length == 1 else "X".ljust(length, "x")
    return passage.text[span.start : span.end]


def _moved_cut(passage: Passage, cut: int) -> int:
    """Moves a cut back, out of any span, and past the opening tags of the sentence after it."""
    index = bisect.bisect_left(passage.spans, (cut,))
    while index:
        index -= 1
        span = passage.spans[index]
        opens_next = span.kind == Kind.OPENING and not passage.text[span.end : cut].strip()
        if span.end <= cut and not opens_next:
            break
        cut = span.start
    return cut


def is_emoji(span: Span) -> bool:
    return span.kind == Kind.SYMBOL and any(unicodedata.category(c) == "So" for c in span.text)
