"""Translates lines of text: splits them, shares the work of repeats, and joins them again."""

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
from pys2s.text.carrying import Carried
from pys2s.text.sentences import split_sentences

# A line's attention is one matrix, which grows with its square: a gigabyte at this length.
_MOST_ATTENDED_TOKENS = 1 << 14


class Sentence(NamedTuple):
    text: str
    line: int
    part: int


class TextCall:
    """A line that cannot be translated gets an empty result with an `error`."""

    def __init__(self, call: Call) -> None:
        self.call, model, options = call, call.model, call.options
        self._tokenizer = text_tokenizer(model.source_tokenizer if call.encoder else None)
        asked = options.split_sentences
        splits = model.config.single_sentences if asked is None else asked
        self._splits = splits and options.num_hypotheses == 1  # n-best lists cannot be joined
        asked = options.carry_unknown_text
        carries = self._tokenizer.normalized if asked is None else asked
        self._carrier = model.carrier if carries else None
        # A model that still saw a term would translate it too, beside the required phrase. One
        # whose sides share their tokens can read the phrase in its place.
        target = model.target_tokenizer
        reads_target = (
            call.search_options.glossary and target and target.tokens == self._tokenizer.tokens
        )
        self._terms = call.search_options.glossary if reads_target else None

    @property
    def window(self) -> int:
        engine, options = self.call.engine, self.call.options
        batch = engine.batch_size(options.beam_size, options.max_batch_size)
        sentences = max(batch, engine.backend.window(batch) * len(engine.backends))
        # Each sample is decoded and held as a sentence of its own.
        return max(1, sentences // options.samples)

    def check_count(self, lines: int) -> None:
        self.call.search_options.check_count(lines)

    def submit(self, lines: Sequence[Any], first_line: int, wait: bool) -> Pending:
        """`first_line` is the place of the first of these among all the call's lines."""
        places: dict[Any, int] = {}
        sentences: list[Sentence] = []
        layout: list[Any] = []  # for each line: a problem, a sentence's place, or several
        shares = not self.call.search_options.varies_by_line
        for number, line in enumerate(lines, first_line):
            try:
                parts = self._parts(line, number)
            except SentenceError as error:
                layout.append(error.problem)
                continue
            found = []
            for part, text in enumerate(parts):
                place = places.setdefault(text, len(sentences)) if shares else len(sentences)
                if place == len(sentences):
                    sentences.append(Sentence(text, number, part))
                found.append(place)
            layout.append(found[0] if len(found) == 1 else found)
        pending = self._submit_sentences(sentences, wait)
        return lambda: self._assemble(layout, sentences, pending())

    def generate(self, line: str) -> Iterator[GeneratedToken]:
        parts = self._parts(line, 0)
        for part, text in enumerate(parts):
            yield from self._generate(Sentence(text, 0, part), part + 1 == len(parts))

    def _parts(self, line: str, number: int) -> list[str]:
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
            parts = split_sentences(line, self.call.model.config.language)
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

    def _take(self, sentence: str, with_names: bool = True) -> Carried | None:
        """What the model is to read, unless that is the sentence as it stands."""
        text, carried = self._terms.substituted(sentence) if self._terms else sentence, None
        if self._carrier and not self._carrier.reads(text):
            # What is carried goes under no name that the options mention.
            carried = self._carrier.take(text, self._mentioned if with_names else None)
        return carried or (None if text == sentence else Carried(text, "", "", {}, []))

    @functools.cached_property
    def _mentioned(self) -> str:
        return repr([*self.call.options.changed().values()]).casefold()

    def _generate(self, sentence: Sentence, last: bool) -> Iterator[GeneratedToken]:
        tokenizer, shown = self.call.model.target_tokenizer, ""
        if not tokenizer:
            raise ModelError("this model has no tokenizer for its output")
        sources, problems = self._encode([sentence], [sentence.text])
        if problems:
            raise SentenceError(0, problems[0])
        steps: Any = self.call.generate(sources) if sources.ids[0] else ()
        whole = None
        if self._take(sentence.text):
            # Its text is known only once the names have come through.
            whole = self._submit_sentences([sentence], wait=True)()[0]
            best = whole.hypotheses[0]
            steps = zip(
                best.ids or [self.call.model.config.eos_id],
                best.token_log_probs or [0.0],
                strict=True,
            )
            steps = (
                (id, log_prob, i + 1 >= len(best.ids)) for i, (id, log_prob) in enumerate(steps)
            )
        ids = []
        for id, log_prob, ends in steps:
            ids.append(id)
            text = (whole.text if ends else "") if whole else tokenizer.decode([ids])[0]
            # A character that is spelled in bytes waits for the last of them.
            text = text + " " * (not last) if ends else text.rstrip("\ufffd ")
            yield GeneratedToken(
                text[len(shown) :], tokenizer.tokens[id], id, log_prob, ends and last
            )
            shown = max(text, shown, key=len)

    def _submit_sentences(
        self, sentences: list[Sentence], wait: bool, with_names: bool = True
    ) -> Pending:
        texts = [sentence.text for sentence in sentences]
        carried: dict[int, Carried] = {}
        if self._carrier or self._terms:
            taken = map(self._take, texts, itertools.repeat(with_names))
            carried = {i: each for i, each in enumerate(taken) if each}
        for i, each in carried.items():
            texts[i] = each.source
        sources, problems = self._encode(sentences, texts)
        pending = self.call.translate(sources, wait)

        def collect() -> list[Translation]:
            results = pending()
            problems.update({i: error for i in carried if (error := results[i].error)})
            # A model that lost a name has made something else of it, so it tries again without.
            lost = [
                i
                for i, each in carried.items()
                if i not in problems and each.lost_in(results[i].text)
            ]
            for i, each in carried.items():
                results[i] = joining.restore(results[i], sentences[i].text, each)
            if lost:
                again = self._submit_sentences([sentences[i] for i in lost], True, with_names=False)
                for i, result in zip(lost, again(), strict=True):
                    results[i] = result
            for i, problem in problems.items():
                results[i] = Translation.failed(problem)
            return results

        return collect

    def _encode(
        self, sentences: list[Sentence], texts: list[str]
    ) -> tuple[Sources, dict[int, str]]:
        """A sentence with a problem is left blank."""
        ids, problems = encode_lines(texts, self._tokenizer, self.call.threads)
        constraints = []
        for i, (text, line, part) in enumerate(
            sentences if self.call.search_options.constrained else ()
        ):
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
        lines, used = [], 0
        for entry in layout:
            if type(entry) is int:
                # Places are handed out in order, so an earlier one is a repeat.
                lines.append(results[entry] if entry >= used else results[entry].copy())
                used += entry >= used
            elif isinstance(entry, str):
                lines.append(Translation.failed(entry))
            else:
                parts, used = [results[place].copy() for place in entry], max(used, max(entry) + 1)
                failed = next((part for part in parts if part.error), None)
                lines.append(failed or joining.join(parts, [sentences[i].text for i in entry]))
        return lines
