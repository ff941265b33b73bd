"""Translates lines of text: checks each, and cuts it into the sentences that the model reads."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.pipeline.call import Call, Pending
from pys2s.pipeline.inputs import line_problem, text_tokenizer
from pys2s.pipeline.sentences import Line, Sentence, SentenceCall
from pys2s.protection.layout import Layout, LineCutter
from pys2s.protection.spans import Passage
from pys2s.results import GeneratedToken
from pys2s.text.tokenizer import Tokenizer

# A line's attention is one matrix, which grows with its square: a gigabyte at this length.
_MOST_ATTENDED_TOKENS = 1 << 14


class TextCall:
    """Translates lines of text with one set of options.

    A line that cannot be translated gets an empty result with an `error`.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        self._tokenizer = text_tokenizer(
            call.conventions.source_tokenizer if call.encoder else None
        )
        self._cutter = _line_cutter(call)
        self._sentences = SentenceCall(call, self._tokenizer, self._cutter)

    @property
    def window(self) -> int:
        """The number of lines to submit at a time, to keep every device busy."""
        engine, options = self.call.engine, self.call.options
        batch = engine.batch_size(options.beam_size, options.max_batch_size)
        sentences = max(batch, engine.backend.window(batch) * len(engine.backends))
        # Each sample is decoded and held as a sentence of its own.
        return max(1, sentences // options.samples)

    def for_busy_workers(self) -> "TextCall":
        """Returns the same call, except that it leaves a small request in one batch."""
        call = copy.copy(self.call)
        call.shares_work = False
        return TextCall(call)

    def check_count(self, lines: int) -> None:
        self.call.search_options.check_count(lines)

    def submit(self, lines: Sequence[Any], first_line: int, wait: bool) -> Pending:
        """Starts translating, and returns a function that gives a result for each line.

        `first_line` is the index of the first of these among all the call's lines.
        """
        prepared: list[Line | str] = []
        for number, line in enumerate(lines, first_line):
            try:
                prepared.append(self._prepare(line, number))
            except SentenceError as error:
                prepared.append(error.problem)
        return self._sentences.submit(prepared, wait)

    def generate(self, text: str) -> Iterator[GeneratedToken]:
        """Yields a line's output tokens as they are chosen, one sentence after another."""
        tokenizer = self.call.model.target_tokenizer
        if not tokenizer:
            raise ModelError("this model has no tokenizer for its output")
        line = self._prepare(text, 0)
        sentences = self._sentences.sentences_of(line)
        if not sentences:
            eos = self.call.model.eos_id
            yield GeneratedToken(line.layout.copied(0), tokenizer.tokens[eos], eos, 0.0, True)
        for index, sentence in enumerate(sentences):
            before = "" if index else line.layout.copied(0)
            shown = 0
            for id, log_prob, so_far, ends in self._steps(sentence, tokenizer):
                if ends:
                    so_far = line.layout.sentence_output(index, so_far) + line.layout.copied(
                        index + 1
                    )
                elif line.layout.gaps:
                    so_far = so_far.removesuffix(".")  # The layout may drop it.
                added = (before + so_far)[shown:]
                shown += len(added)
                is_last = ends and index + 1 == len(sentences)
                yield GeneratedToken(added, tokenizer.tokens[id], id, log_prob, is_last)

    def _steps(
        self, sentence: Sentence, tokenizer: Tokenizer
    ) -> Iterator[tuple[int, float, str, bool]]:
        """Yields each token's id and log-probability, the text so far, and whether it ends."""
        if sentence.passage.spans:
            # Spans can be checked and restored only in a whole translation, so that is replayed.
            whole = self._sentences.submit_sentences([sentence], wait=True)()[0].checked(0)
            best = whole.hypotheses[0]
            ids, log_probs = best.ids or [self.call.model.eos_id], best.token_log_probs or [0.0]
            for id, log_prob in zip(ids[:-1], log_probs, strict=False):
                yield id, log_prob, "", False
            yield ids[-1], log_probs[-1], whole.text, True
            return
        sources, problems = self._sentences.encode([sentence], {})
        if problems:
            raise SentenceError(0, problems[0])
        if not sources.ids[0]:
            yield self.call.model.eos_id, 0.0, "", True
            return
        ids = []
        for id, log_prob, ends in self.call.generate(sources):
            ids.append(id)
            text = tokenizer.decode([ids])[0]
            # A character that is spelled in bytes waits for the last of them.
            yield id, log_prob, text if ends else text.rstrip("\ufffd "), ends

    def _prepare(self, text: str, number: int) -> Line:
        """Checks a line, and lays it out."""
        if problem := line_problem(text):
            raise SentenceError(number, problem)
        try:
            layout = self._cutter.lay_out(text)
        except InputError as error:
            raise SentenceError(number, str(error)) from error
        if layout.gaps and self.call.options.return_attention:
            self._check_attention_size(text, number)
        if not self.call.search_options.constrained:
            return Line(layout, number)
        prefix, phrases = self.call.search_options.prefix_and_phrases(number)
        if phrases:
            # A protected span comes out anyway, and requiring it too would repeat it.
            kept = {span.text for part in (*layout.sentences, *layout.gaps) for span in part.spans}
            phrases = tuple(each for each in phrases if self._sentences.text_of([each]) not in kept)
        if (prefix or phrases) and not layout.sentences:
            layout = Layout([Passage(text)])
        elif prefix and layout.gaps:
            frame = layout.copied(0).strip()
            if frame and self._sentences.text_of([prefix]).startswith(frame):
                layout = Layout(layout.sentences, [Passage(""), *layout.gaps[1:]])
        return Line(layout, number, prefix, phrases)

    def _check_attention_size(self, text: str, number: int) -> None:
        tokens = len(self._tokenizer.encode([text])[0])
        if tokens > _MOST_ATTENDED_TOKENS:
            raise SentenceError(
                number,
                f"has {tokens:,} tokens; with return_attention the limit for a line is "
                f"{_MOST_ATTENDED_TOKENS:,}",
            )


def _line_cutter(call: Call) -> LineCutter:
    """Settles the options for text that the caller left to the model."""
    options, conventions = call.options, call.conventions
    source, target = call.model.source_tokenizer, call.model.target_tokenizer
    splits, protects, carries = options.split_sentences, options.protect, options.carry_unknown_text
    if splits is None:
        splits = conventions.single_sentences
    if protects is None:
        protects = conventions.single_sentences or bool(options.protect_patterns)
    if carries is None:
        carries = conventions.carries_unknown_text
    alphabets = None
    if source and target and (protects or carries):
        alphabets = source.alphabet, target.alphabet
    return LineCutter(
        splits,
        conventions.language,
        protects and alphabets is not None,
        carries and alphabets is not None,
        options.protect_patterns or (),
        call.search_options.glossary,
        *(alphabets or (None, None)),
    )
