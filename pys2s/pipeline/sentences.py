"""Translates the sentences of laid-out lines, and tries again where a protected span was lost."""

import math
import string
from collections.abc import Sequence
from typing import NamedTuple

from pys2s.decoding.search_input import Constraints, Phrase
from pys2s.errors import SentenceError
from pys2s.pipeline import joining
from pys2s.pipeline.call import Call, Pending, Sources
from pys2s.pipeline.inputs import encode_lines
from pys2s.protection.layout import Layout, LineCutter, is_emoji
from pys2s.protection.spans import Kind, Passage, Shown, Span
from pys2s.protection.stand_ins import STAND_INS, Attempt
from pys2s.results import Translation
from pys2s.text.tokenizer import Tokenizer


class Line(NamedTuple):
    """A line, or a sentence that is being tried again, with what the options require of it."""

    layout: Layout
    number: int
    prefix: Phrase = ()
    phrases: tuple[Phrase, ...] = ()
    first_part: int = 0


class Sentence(NamedTuple):
    """A sentence, with its share of its line's prefix and phrases, and its position."""

    passage: Passage
    prefix: Phrase
    phrases: tuple[Phrase, ...]
    line: int
    part: int


class SentenceCall:
    """Translates layouts with one set of options. Repeated sentences are decoded once."""

    def __init__(self, call: Call, tokenizer: Tokenizer, cutter: LineCutter) -> None:
        self._call, self._tokenizer, self._cutter = call, tokenizer, cutter
        # A glossary term left in the source would be translated too, beside the required phrase.
        # If both sides share a vocabulary, the source can have that phrase in the term's place.
        target = call.model.target_tokenizer
        self._substitutes_terms = bool(
            cutter.glossary and target and target.tokens == tokenizer.tokens
        )

    def submit(self, lines: Sequence[Line | str], wait: bool) -> Pending:
        """Starts translating, and returns a function that gives a result for each line.

        A string in a line's place says why it cannot be translated.
        """
        sentences: list[Sentence] = []
        index_of: dict[object, int] = {}
        indices_by_line = []
        is_sampling = self._call.options.sampling
        for line in lines:
            indices = []
            for sentence in () if isinstance(line, str) else self.sentences_of(line):
                index = len(sentences)
                if not is_sampling:
                    index = index_of.setdefault(sentence[:3], index)
                if index == len(sentences):
                    sentences.append(sentence)
                indices.append(index)
            indices_by_line.append(indices)
        pending = self.submit_sentences(sentences, wait)
        return lambda: self._assemble(lines, indices_by_line, pending())

    def sentences_of(self, line: Line) -> list[Sentence]:
        """Returns a line's sentences. The first has its prefix."""
        layout, number, prefix, phrases, first_part = line
        if len(layout.sentences) == 1:
            return [Sentence(layout.sentences[0], prefix, phrases, number, first_part)]
        sentences = [
            Sentence(passage, () if index else prefix, (), number, first_part + index)
            for index, passage in enumerate(layout.sentences)
        ]
        return self._share_out(phrases, sentences) if phrases and sentences else sentences

    def submit_sentences(self, sentences: list[Sentence], wait: bool) -> Pending:
        """Submits sentences, and returns a function that gives them translated and restored."""
        attempts = {
            i: self._attempt(each) for i, each in enumerate(sentences) if each.passage.spans
        }
        sources, problems = self.encode(sentences, attempts)
        pending = self._call.translate(sources, wait)

        def collect() -> list[Translation]:
            results = pending()
            for i, problem in problems.items():
                results[i] = Translation.failed(problem)
            retries: dict[int, Line] = {}
            for i, attempt in attempts.items():
                if results[i].error:
                    continue
                if lost := self._lost_spans(attempt, results[i]):
                    _, prefix, phrases, number, part = sentences[i]
                    layout = self._next_layout(attempt.sentence, lost)
                    retries[i] = Line(layout, number, prefix, phrases, part)
                else:
                    results[i] = joining.restore(results[i], attempt)
            if retries:
                retried = self.submit(list(retries.values()), wait=True)()
                for i, result in zip(retries, retried, strict=True):
                    results[i] = result
            return results

        return collect

    def encode(
        self, sentences: list[Sentence], attempts: dict[int, Attempt]
    ) -> tuple[Sources, dict[int, str]]:
        """Returns the sources for the engine, and by index the problems of those left blank."""
        call = self._call
        texts = [sentence.passage.text for sentence in sentences]
        for i, attempt in attempts.items():
            texts[i] = attempt.source
        ids, problems = encode_lines(
            texts, self._tokenizer, call.conventions.longest_source, call.threads
        )
        constraints = []
        for i, sentence in enumerate(sentences if call.search_options.constrained else ()):
            terms = attempts[i].glossary_source() if i in attempts else texts[i]
            try:
                constraints.append(
                    call.search_options.sentence_constraints(
                        sentence.line, sentence.part, terms, sentence.prefix, sentence.phrases
                    )
                )
            except SentenceError as error:
                constraints.append(Constraints())
                problems[i] = error.problem
        for i in problems:
            ids[i] = []
        return Sources(ids, constraints, texts), problems

    def text_of(self, phrases: Sequence[Phrase]) -> str:
        """Returns the text of a prefix or of phrases, each on a line."""
        tokenizer = self._call.model.target_tokenizer
        return "\n".join(tokenizer.decode(phrases)) if tokenizer and any(phrases) else ""

    def _attempt(self, sentence: Sentence) -> Attempt:
        passage = sentence.passage
        given = self.text_of([sentence.prefix, *sentence.phrases])
        alphabet = self._cutter.source_alphabet
        stand_ins = [each for each in STAND_INS if each not in given]
        if alphabet and any(alphabet.unreadable(string.digits)):
            stand_ins = []
        if given and alphabet:
            passage = _without_given_spans(passage, given)
        return Attempt(passage, stand_ins, self._substitutes_terms)

    def _lost_spans(self, attempt: Attempt, result: Translation) -> list[Span]:
        is_checked = self._cutter.source_alphabet is not None
        # Another attempt would not fit within the caller's limit either.
        is_cut_short = result.truncated and self._call.options.max_decoding_length
        return attempt.lost_in(result.text) if is_checked and not is_cut_short else []

    def _next_layout(self, sentence: Passage, lost: list[Span]) -> Layout:
        """Returns how to translate a sentence whose last translation lost these spans."""
        if any(span.shown == Shown.AS_WRITTEN for span in lost):
            written = [span for span in sentence.spans if span.shown == Shown.AS_WRITTEN]
            # Numbers that came through stay as they are, until the model has lost two in turn.
            if not any(s.kind == Kind.NUMBER and s.shown == Shown.STAND_IN for s in sentence.spans):
                written = [span for span in written if span.kind != Kind.NUMBER or span in lost]
            return Layout([sentence.showing(written, Shown.STAND_IN)])
        if emoji := list(filter(is_emoji, lost)):
            return Layout([sentence.showing(emoji, Shown.NOTHING)])
        return self._cutter.around(sentence, lost)

    def _share_out(self, phrases: Sequence[Phrase], sentences: list[Sentence]) -> list[Sentence]:
        """Gives each phrase to the sentence whose log-probability falls least by requiring it."""
        trials = [
            sentence._replace(phrases=required)
            for required in [(), *((phrase,) for phrase in phrases)]
            for sentence in sentences
        ]
        log_probs = [
            result.hypotheses[0].log_prob if result.hypotheses else -math.inf
            for result in self.submit_sentences(trials, wait=True)()
        ]
        count, shared = len(sentences), list(sentences)
        for row, phrase in enumerate(phrases, 1):
            costs = [log_probs[i] - log_probs[row * count + i] for i in range(count)]
            cheapest = costs.index(min(costs))
            shared[cheapest] = shared[cheapest]._replace(
                phrases=(*shared[cheapest].phrases, phrase)
            )
        return shared

    def _assemble(
        self,
        lines: Sequence[Line | str],
        indices_by_line: list[list[int]],
        results: list[Translation],
    ) -> list[Translation]:
        """Returns a translation for each line, from those of the sentences."""
        translations = []
        used = 0
        for line, indices in zip(lines, indices_by_line, strict=True):
            if isinstance(line, str):
                translations.append(Translation.failed(line))
                continue
            if line.layout.gaps:
                parts = [results[i].copy() for i in indices]
                failed = next((part for part in parts if part.error), None)
                translations.append(failed or joining.join(line.layout, parts, self._call.options))
            else:
                # Indices are handed out in order, so an earlier one is a repeat.
                (index,) = indices
                translations.append(results[index].copy() if index < used else results[index])
            used = max(used, max(indices, default=-1) + 1)
        return translations


def _without_given_spans(sentence: Passage, given: str) -> Passage:
    """Leaves out the spans that a prefix or a required phrase already puts in the output."""
    spans = []
    for span in sentence.spans:
        if span.kind not in (Kind.NUMBER, Kind.TERM) and span.text and span.text in given:
            given = given.replace(span.text, "", 1)
            span = span._replace(text="", shown=Shown.NOTHING)
        spans.append(span)
    return Passage(sentence.text, tuple(spans))
