"""Turns `beam_search`'s arguments into a native search, and its results into the caller's."""

import dataclasses
import numbers
from typing import Any

import numpy as np

from pys2s.decoding.alignment import align, unknown_sources
from pys2s.decoding.search_input import Constraints, SearchInput
from pys2s.decoding.search_options import (
    ModelRules,
    SearchOptions,
    Vocabulary,
    required_token_count,
)
from pys2s.errors import InputError, SentenceError
from pys2s.options import DecodingOptions
from pys2s.results import Hypothesis

MAX_EOS = 32
NO_ATTENTION = "these options need a step that returns (logits, state, attention)"
BLENDS_LOGITS = "ensembles and fusion take logits, so normalize must stay on"


@dataclasses.dataclass(frozen=True)
class SearchArguments:
    """The arguments of `beam_search`, as plain Python values."""

    options: DecodingOptions
    limits: list[int]
    prompts: list[list[int]] | None
    sources: list[list[int]] | None
    bos: int | None
    eos: tuple[int, ...]
    pad: int | None
    unk: int | None
    stopping: str
    drop_finished: bool
    normalize: bool

    @property
    def uses_attention(self) -> bool:
        return self.options.needs_attention or self.options.coverage_penalty != 0


class SearchSetup:
    """One call's native `search`, once the step has shown its vocabulary and its source length.

    Each sample is a native sentence of its own, and `origins` has the caller's sentence for each.
    """

    def __init__(self, arguments: SearchArguments, size: int, source_length: int) -> None:
        self._arguments, self._options = arguments, arguments.options
        self._count = len(arguments.limits)
        if len(arguments.eos) > MAX_EOS or not all(is_id(id, size) for id in arguments.eos):
            raise InputError(f"eos_id must be at most {MAX_EOS} ids below {size}")
        if arguments.unk is not None and not is_id(arguments.unk, size):
            raise InputError(f"unk_id must be an id below {size}")
        # BOS may be one past what the model can produce.
        banned = [id for id in {arguments.pad, arguments.bos} - {*arguments.eos} if is_id(id, size)]
        vocabulary = Vocabulary(size, arguments.eos, tuple(banned), arguments.unk)  # type: ignore[arg-type]
        rules = ModelRules(stopping=arguments.stopping)
        self._search_options = SearchOptions(arguments.options, vocabulary, rules)
        self.search = self._search_input(self._search_options, source_length, size)
        self.origins = list(range(self._count))
        if self._search_options.copies > 1:
            self.search, self.origins = self._search_options.repeat_for_samples(self.search)

    def finish(self, found: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """Returns the hypotheses of each of the caller's sentences, from the native ones'."""
        search_options = self._search_options
        for index, constraint in enumerate(
            self.search.constraints if self.search.rules.phrases else ()
        ):
            if problem := search_options.unmet_phrases(constraint, found[index]):
                raise SentenceError(index, problem)
        if self._options.needs_attention:
            for hypotheses, origin in zip(found, self.origins, strict=True):
                for hypothesis in hypotheses:
                    self._use_attention(hypothesis, origin)
        return search_options.merge_samples(found) if search_options.copies > 1 else found

    def _use_attention(self, hypothesis: Hypothesis, sentence: int) -> None:
        arguments, options, ids = self._arguments, self._options, hypothesis.ids
        assert hypothesis.attention is not None
        attention: np.ndarray = hypothesis.attention[-len(ids) :]
        hypothesis.attention = attention if options.return_attention else None
        if options.return_alignment:
            words = [-1 if id in arguments.eos else i for i, id in enumerate(ids)]
            hypothesis.alignment = align(attention, range(attention.shape[1]), words)
        if options.replace_unknowns and arguments.sources and arguments.unk is not None:
            source = arguments.sources[sentence]
            places = unknown_sources(attention[:, : len(source)], ids, arguments.unk)
            hypothesis.ids = [source[places[i]] if i in places else id for i, id in enumerate(ids)]

    def _search_input(
        self, search_options: SearchOptions, source_length: int, vocabulary: int
    ) -> SearchInput:
        """Returns the native search's input, with each prompt as a forced prefix."""
        arguments, count = self._arguments, self._count
        search_options.check_count(count)
        constraints: list[Constraints] = []
        if search_options.constrained or arguments.prompts:
            sources: Any = arguments.sources or [None] * count
            constraints = list(map(search_options.constraints_for, range(count), sources))
        search = search_options.search_input([source_length] * count, [], constraints)._replace(
            limits=arguments.limits[:]
        )
        for i, constraint in enumerate(constraints):
            if required_token_count(constraint.forced, constraint.phrases) > search.limits[i]:
                raise SentenceError(i, "needs more tokens than its length limit")
        for i, prompt in enumerate(arguments.prompts or ()):
            # The model has read the first id, and may know more ids than it produces.
            if arguments.bos is None and prompt[0] >= vocabulary:
                prompt = [0, *prompt[1:]]
            if not all(is_id(id, vocabulary) for id in prompt):
                raise SentenceError(i, f"has a prompt with an id that is not below {vocabulary}")
            constraints[i] = constraints[i]._replace(
                forced=(*prompt, *constraints[i].forced), prompt=len(prompt)
            )
            search.limits[i] += len(prompt)
        # Only edits can tell a prompt's steps from those that count towards the least length.
        if arguments.prompts and self._options.min_decoding_length:
            return search._replace(rules=search.rules._replace(edits=True))
        return search


def is_id(value: Any, size: int) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) < size
