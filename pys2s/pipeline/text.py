"""Translates lines of text: splits them into sentences, decodes repeats once, and rejoins them."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pys2s.decoding.search_input import Constraints
from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.pipeline import joining
from pys2s.pipeline.call import Call, Pending, Sources
from pys2s.pipeline.inputs import encode_lines, line_problem, text_tokenizer
from pys2s.results import GeneratedToken, Translation
from pys2s.text.carrying import MaskedSentence
from pys2s.text.sentences import split_sentences

# A line's attention is one matrix, which grows with its square: a gigabyte at this length.
_MOST_ATTENDED_TOKENS = 1 << 14


class Sentence(NamedTuple):
    """A sentence, with the number of its line and its position in that line."""

    text: str
    line: int
    part: int


class TextCall:
    """Translates lines of text with one set of options.

    A line that cannot be translated gets an empty result with an `error`.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        model, options = call.model, call.options
        self._tokenizer = text_tokenizer(
            call.conventions.source_tokenizer if call.encoder else None
        )
        splits = options.split_sentences
        if splits is None:
            splits = call.conventions.single_sentences
        self._splits = splits and options.num_hypotheses == 1  # n-best lists cannot be joined
        carries = options.carry_unknown_text
        if carries is None:
            carries = self._tokenizer.normalized
        self._copier = model.unknown_text_copier if carries else None
        # A glossary term left in the source would be translated too, beside the required phrase.
        # If both sides share a vocabulary, the source can have that phrase in the term's place.
        glossary, target = call.search_options.glossary, model.target_tokenizer
        self._glossary = None
        if glossary and target and target.tokens == self._tokenizer.tokens:
            self._glossary = glossary

    @property
    def window(self) -> int:
        """The number of lines to submit at a time, to keep every device busy."""
        engine, options = self.call.engine, self.call.options
        batch = engine.batch_size(options.beam_size, options.max_batch_size)
        sentences = max(batch, engine.backend.window(batch) * len(engine.backends))
        # Each sample is decoded and held as a sentence of its own.
        return max(1, sentences // options.samples)

    def check_count(self, lines: int) -> None:
        self.call.search_options.check_count(lines)

    def submit(self, lines: Sequence[Any], first_line: int, wait: bool) -> Pending:
        """Starts translating, and returns a function that gives a result for each line.

        `first_line` is the index of the first of these among all the call's lines.
        """
        index_of_text: dict[Any, int] = {}
        sentences: list[Sentence] = []
        layout: list[Any] = []  # for each line: a problem, a sentence's index, or a list of them
        merges_repeats = not self.call.search_options.varies_by_line
        for number, line in enumerate(lines, first_line):
            try:
                parts = self._split_line(line, number)
            except SentenceError as error:
                layout.append(error.problem)
                continue
            indices = []
            for part, text in enumerate(parts):
                index = (
                    index_of_text.setdefault(text, len(sentences))
                    if merges_repeats
                    else len(sentences)
                )
                if index == len(sentences):
                    sentences.append(Sentence(text, number, part))
                indices.append(index)
            layout.append(indices[0] if len(indices) == 1 else indices)
        pending = self._submit_sentences(sentences, wait)
        return lambda: self._assemble(layout, sentences, pending())

    def generate(self, line: str) -> Iterator[GeneratedToken]:
        """Yields a line's output tokens as they are chosen, one sentence after another."""
        parts = self._split_line(line, 0)
        for part, text in enumerate(parts):
            yield from self._generate_sentence(Sentence(text, 0, part), part + 1 == len(parts))

    def _split_line(self, line: str, number: int) -> list[str]:
        """Checks a line, and splits it into the sentences that the model reads.

        A prefix or a phrase belongs to the whole line, which then stays whole.
        """
        if problem := line_problem(line):
            raise SentenceError(number, problem)
        search_options = self.call.search_options
        if not self._splits or (
            search_options.constrained and search_options.has_constraints(number)
        ):
            return [line]
        try:
            parts = split_sentences(line, self.call.conventions.language)
        except InputError as error:
            raise SentenceError(number, str(error)) from error
        if len(parts) > 1 and self.call.options.return_attention:
            tokens = len(self._tokenizer.encode([line])[0])
            if tokens > _MOST_ATTENDED_TOKENS:
                raise SentenceError(
                    number,
                    f"has {tokens:,} tokens; with return_attention the limit for a line is "
                    f"{_MOST_ATTENDED_TOKENS:,}",
                )
        return parts

    def _substitute(self, sentence: str, with_names: bool = True) -> MaskedSentence | None:
        """Replaces glossary terms and text that the model cannot read; None if there is none."""
        text = self._glossary.substituted(sentence) if self._glossary else sentence
        if self._copier and not self._copier.reads(text):
            # A placeholder must not be a word that a prefix or required phrase also uses.
            avoided = self._options_text if with_names else None
            if masked := self._copier.take(text, avoided):
                return masked
        return None if text == sentence else MaskedSentence(text, "", "", {}, [])

    @functools.cached_property
    def _options_text(self) -> str:
        """The values of the options that were set, as one case-folded string to search."""
        return repr([*self.call.options.changed().values()]).casefold()

    def _generate_sentence(self, sentence: Sentence, last: bool) -> Iterator[GeneratedToken]:
        """Yields one sentence's output tokens, each with the text that it adds."""
        tokenizer = self.call.model.target_tokenizer
        if not tokenizer:
            raise ModelError("this model has no tokenizer for its output")
        sources, problems = self._encode([sentence], [sentence.text])
        if problems:
            raise SentenceError(0, problems[0])
        steps: Any = self.call.generate(sources) if sources.ids[0] else ()
        whole = None
        if self._substitute(sentence.text):
            # Substituted text can only be restored in a whole translation, so that is replayed.
            whole = self._submit_sentences([sentence], wait=True)()[0]
            best = whole.hypotheses[0]
            steps = zip(
                best.ids or [self.call.model.eos_id],
                best.token_log_probs or [0.0],
                strict=True,
            )
            steps = (
                (id, log_prob, i + 1 >= len(best.ids)) for i, (id, log_prob) in enumerate(steps)
            )
        ids = []
        shown = ""
        for id, log_prob, ends in steps:
            ids.append(id)
            if not whole:
                text = tokenizer.decode([ids])[0]
            elif ends:
                text = whole.text
            else:
                text = ""
            if not ends:
                # A character that is spelled in bytes waits for the last of them.
                text = text.rstrip("\ufffd ")
            elif not last:
                text += " "
            yield GeneratedToken(
                text[len(shown) :], tokenizer.tokens[id], id, log_prob, ends and last
            )
            shown = max(text, shown, key=len)

    def _submit_sentences(
        self, sentences: list[Sentence], wait: bool, with_names: bool = True
    ) -> Pending:
        """Submits sentences, and returns a function that gives them translated and restored.

        Without `with_names`, text that the model cannot read gets no placeholder names.
        """
        texts = [sentence.text for sentence in sentences]
        masked: dict[int, MaskedSentence] = {}
        if self._copier or self._glossary:
            substituted = map(self._substitute, texts, itertools.repeat(with_names))
            masked = {i: substitution for i, substitution in enumerate(substituted) if substitution}
        for i, substitution in masked.items():
            texts[i] = substitution.source
        sources, problems = self._encode(sentences, texts)
        pending = self.call.translate(sources, wait)

        def collect() -> list[Translation]:
            results = pending()
            problems.update({i: error for i in masked if (error := results[i].error)})
            # If the model dropped or repeated a placeholder, translate again without any.
            lost = [
                i
                for i, substitution in masked.items()
                if i not in problems and substitution.lost_in(results[i].text)
            ]
            for i, substitution in masked.items():
                results[i] = joining.restore(results[i], sentences[i].text, substitution)
            if lost:
                retried = self._submit_sentences(
                    [sentences[i] for i in lost], True, with_names=False
                )
                for i, result in zip(lost, retried(), strict=True):
                    results[i] = result
            for i, problem in problems.items():
                results[i] = Translation.failed(problem)
            return results

        return collect

    def _encode(
        self, sentences: list[Sentence], texts: list[str]
    ) -> tuple[Sources, dict[int, str]]:
        """Returns the sources for the engine, and by index the problems of those left blank."""
        ids, problems = encode_lines(
            texts, self._tokenizer, self.call.conventions.longest_source, self.call.threads
        )
        constraints = []
        if self.call.search_options.constrained:
            for i, (text, line, part) in enumerate(sentences):
                try:
                    constraints.append(self.call.search_options.constraints_for(line, text, part))
                except SentenceError as error:
                    constraints.append(Constraints())
                    problems[i] = error.problem
        for i in problems:
            ids[i] = []
        return Sources(ids, constraints, texts), problems

    def _assemble(
        self, layout: list[Any], sentences: list[Sentence], results: list[Translation]
    ) -> list[Translation]:
        """Returns a translation for each line of `layout`, from those of the sentences."""
        lines = []
        used = 0
        for entry in layout:
            if type(entry) is int:
                # Indices are handed out in order, so an earlier one is a repeat.
                if entry < used:
                    lines.append(results[entry].copy())
                else:
                    lines.append(results[entry])
                    used += 1
            elif isinstance(entry, str):
                lines.append(Translation.failed(entry))
            else:
                parts = [results[i].copy() for i in entry]
                used = max(used, max(entry) + 1)
                failed = next((part for part in parts if part.error), None)
                lines.append(failed or joining.join(parts, [sentences[i].text for i in entry]))
        return lines
