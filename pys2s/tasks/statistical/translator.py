"""Translates with a statistical model."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Unpack, overload

from pys2s.devices.hardware import thread_count
from pys2s.errors import InputError
from pys2s.options import MAX_SOURCE_LENGTH, DecodingKeywords, DecodingOptions, parse_options
from pys2s.pipeline import inputs
from pys2s.pipeline.call import Pending
from pys2s.pipeline.stream import translate_all
from pys2s.results import Hypothesis, Translation
from pys2s.tasks.statistical.model import PhraseModel

# Hypotheses cost far less than a neural model's, and more are needed.
_STACK_PER_BEAM = 8
_LINES_PER_THREAD = 128


class PhraseTranslator:
    """Translates with a phrase-based model.

    Its only option is `beam_size`; each stack keeps eight times as many hypotheses.
    """

    def __init__(
        self, model: str | os.PathLike[str] | PhraseModel, threads: int | None = None
    ) -> None:
        self.threads = thread_count(threads)
        self.models = model if isinstance(model, PhraseModel) else PhraseModel.load(model)

    @overload
    def translate(self, text: str, **options: Unpack[DecodingKeywords]) -> Translation: ...  # type: ignore[overload-overlap]

    @overload
    def translate(
        self, text: Iterable[str], **options: Unpack[DecodingKeywords]
    ) -> list[Translation]: ...

    def translate(
        self, text: str | Iterable[str], **options: Unpack[DecodingKeywords]
    ) -> Translation | list[Translation]:
        """Returns a `Translation` for a line, or a list of them for several."""
        if isinstance(text, str):
            return self.translate([text], **options)[0]
        return translate_all(self.open_text(parse_options(**options)), text)

    def open_text(self, options: DecodingOptions) -> "_Call":
        """Checks the options, and returns the object that translates windows of lines."""
        if others := options.unusual() - {"beam_size"}:
            raise InputError(f"a statistical model does not take {min(others)}")
        return _Call(self.models, _STACK_PER_BEAM * options.beam_size, self.threads)


class _Call:
    """Translates windows of lines with fixed options, for `pipeline.stream`."""

    def __init__(self, model: PhraseModel, stack: int, threads: int) -> None:
        self._model, self._stack, self._threads = model, stack, threads
        self.window = _LINES_PER_THREAD * threads

    def check_count(self, lines: int) -> None:
        """Takes any number: no option has an entry for each line."""

    def submit(self, lines: Sequence[Any], first_line: int, wait: bool) -> Pending:
        """Translates the lines at once, and returns a function that gives the results."""
        model, tokenizer = self._model, self._model.tokenizer
        problems = list(map(inputs.line_problem, lines))
        texts = ["" if problem else line for line, problem in zip(lines, problems, strict=True)]
        sources, too_long = inputs.encode_lines(texts, tokenizer, MAX_SOURCE_LENGTH, self._threads)
        found = model.search.translate(sources, model.weights, self._stack, self._threads)
        results = []
        for i, (ids, score) in enumerate(found):
            problem = problems[i] or too_long.get(i)
            tokens = [tokenizer.tokens[id] for id in ids]
            best = Hypothesis(tokenizer.decode([ids])[0], tokens, ids, [], score, score, False)
            results.append(Translation.failed(problem) if problem else Translation.of([best]))
        return lambda: results
