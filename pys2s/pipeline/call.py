"""Turns sentences of ids and one call's options into engine requests, and back into results."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pys2s.decoding.conventions import conventions_of
from pys2s.decoding.search_input import Constraints, Rules, SearchInput
from pys2s.decoding.search_options import SearchOptions
from pys2s.engine.encoder_output import EncoderOutput, check_encoder_output
from pys2s.engine.engine import ModelEngine
from pys2s.engine.request import Generated, Mode, NativeHypotheses, Request
from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.model.config import SourceFormat, length_limit
from pys2s.model.folder import Model
from pys2s.options import MAX_SOURCE_LENGTH, DecodingOptions
from pys2s.pipeline import attention
from pys2s.pipeline.inputs import check_lengths
from pys2s.results import Hypothesis, Translation, build_hypotheses, checked

# Waits for submitted work, and returns its results.
Pending = Callable[[], list[Translation]]


class Sources(NamedTuple):
    """The source sentences of a request. `constraints` is empty if the search has none."""

    ids: list[list[int]]
    constraints: list[Constraints]
    originals: Sequence[Any]  # as the caller gave them: text, tokens or ids


class Call:
    """Translates, decodes or scores sentences of ids with one set of options."""

    # Whether a small request is split among the workers; not when other callers keep them busy.
    shares_work = True

    def __init__(self, engine: ModelEngine, options: DecodingOptions, threads: int) -> None:
        self.engine, self.threads = engine, threads
        self.model = engine.models.first
        self.conventions = conventions = conventions_of(self.model, options)
        self.options = options = conventions.options
        if not conventions.has_attention and (options.needs_attention or options.coverage_penalty):
            raise InputError("this model has no attention, which the options need")
        if options.lm_weight and not engine.models.lm:
            raise InputError("lm_weight needs a language model: pass lm to the Translator")
        self._lm_weight = options.fusion_weight if engine.models.lm else 0.0
        self.search_options = SearchOptions(options, conventions.vocabulary, conventions.rules)
        self._expand = functools.partial(build_hypotheses, tokenizer=self.model.target_tokenizer)

    @property
    def encoder(self) -> SourceFormat:
        if not self.conventions.source:
            raise ModelError("this model has no text encoder: use decode, or score without sources")
        return self.conventions.source

    def constraints(self, count: int, ids: list[list[int]] | None = None) -> list[Constraints]:
        """Returns the constraints of each of the call's `count` sentences, or [] if it has none."""
        self.search_options.check_count(count)
        sources: Any = ids or [None] * count
        tokenizer, glossary = self.model.source_tokenizer, self.options.glossary
        if ids and tokenizer and glossary and all(isinstance(term, str) for term in glossary):
            sources = tokenizer.decode(ids)
        if not self.search_options.constrained:
            return []
        return list(map(self.search_options.constraints_for, range(count), sources))

    def translate(self, sources: Sources, wait: bool) -> Pending:
        """Submits the sources, and returns a function that gives their translations."""
        pending = self._submit(self._request(sources), list(map(bool, sources.ids)), wait)
        if not self.options.needs_attention:
            return pending
        return lambda: attention.process_for_sources(
            pending(), self.model, self.conventions, sources.ids, sources.originals
        )

    def generate(self, sources: Sources) -> Iterator[Generated]:
        """Yields the output ids of one sentence as they are chosen."""
        return self.engine.generate(self._request(sources))

    def decode(self, memory: Any, state: Any, mask: Any) -> list[Translation]:
        """Searches from the output of the caller's own encoder."""
        if memory is None and self.options.max_decoding_length is None:
            raise InputError("without a memory, pass max_decoding_length")
        if self.options.replace_unknowns:
            raise InputError("replace_unknowns needs a source text")
        encoded = self._check_encoder_output(memory, state, mask)
        lengths = encoded.mask.sum(1).tolist()
        check_lengths(lengths, MAX_SOURCE_LENGTH)
        search = self.search_options.search_input(
            lengths, self._limits(lengths), self.constraints(len(lengths))
        )
        mode = self._mode(search)._replace(from_text=False, given_state=state is not None)
        request = Request(mode, search, None, encoded)
        translations = self._submit(request, [True] * len(lengths), wait=True)()
        if self.options.needs_attention:
            attention.process_for_memory(translations, self.model, self.options, encoded.mask)
        return checked(translations)

    def score(self, ids: list[list[int]] | None, forced: list[list[int]]) -> list[Hypothesis]:
        """Scores the `forced` targets. `ids` are their sources, if the model takes any."""
        prompt = self.conventions.rules.prompt
        check_lengths(list(map(len, forced)), self.conventions.rules.longest_output - len(prompt))
        constraints = [Constraints([*prompt, *target], len(prompt)) for target in forced]
        limits = [len(each.forced) for each in constraints]
        prepared, lengths = None, [1] * len(forced)
        if ids is None:
            self._check_encoder_output(None, None, None)
        else:
            prepared, lengths = self._encoder_inputs(ids)
            if 0 in lengths:
                raise SentenceError(lengths.index(0), "is blank, and this model cannot encode that")
        rules = Rules(self.conventions.vocabulary.eos)
        search = SearchInput(rules, self.search_options.settings, lengths, limits, constraints)
        mode = self._mode(search)._replace(from_text=ids is not None)
        request = Request(mode, search, prepared)
        translations = self._submit(request, list(map(bool, forced)), wait=True)()
        if self.options.needs_attention and ids is not None:
            attention.process_for_sources(translations, self.model, self.conventions, ids, None)
        return [translation.hypotheses[0] for translation in translations]

    def empty(self) -> Translation:
        """Returns the translation of a blank sentence."""
        return Translation.of([attention.empty_hypothesis(self.options)])

    def _check_encoder_output(self, memory: Any, state: Any, mask: Any) -> EncoderOutput:
        """Checks what a caller gives in place of a source against every model."""
        for model in self.engine.models.members:
            if not isinstance(model, Model):
                raise InputError("a pretrained Transformer runs its own encoder: give it sources")
            encoded = check_encoder_output(model.config, memory, state, mask)
        return encoded

    def _request(self, sources: Sources) -> Request:
        prepared, lengths = self._encoder_inputs(sources.ids)
        limits = self._limits(list(map(len, sources.ids)))
        search = self.search_options.search_input(lengths, limits, sources.constraints)
        return Request(self._mode(search), search, prepared)

    def _encoder_inputs(self, ids: list[list[int]]) -> tuple[list[tuple[int, ...]], list[int]]:
        """Returns the sources as the encoder reads them, and their lengths."""
        check_lengths(list(map(len, ids)), self.conventions.longest_source)
        prepared = list(map(self.encoder.prepare, ids))
        return prepared, list(map(len, prepared))

    def _limits(self, lengths: list[int]) -> list[int]:
        """Returns the model's default limit on the output's length, for each source length."""
        limits = {
            length: length_limit(self.conventions.length_factor, length) for length in set(lengths)
        }
        return list(map(limits.__getitem__, lengths))

    def _mode(self, search: SearchInput) -> Mode:
        return Mode(
            search.rules,
            self.conventions.first_token,
            self.options.needs_attention,
            lm_weight=self._lm_weight,
            draws_from_many=self.options.draws_from_many,
        )

    def _submit(self, request: Request, wanted: list[bool], wait: bool) -> Pending:
        """Submits a request, and returns a function that gives a result for each sentence.

        A sentence that is not `wanted` gets an empty result, and never reaches the engine.
        """
        if not all(wanted):
            request = request.select(list(itertools.compress(itertools.count(), wanted)))
        sampled = request.mode.rules.sampling and self.search_options.copies > 1
        if sampled:
            search, origins = self.search_options.repeat_for_samples(request.search)
            request = request.select(origins)._replace(search=search)
        pending = self.engine.submit(
            request, self._to_translations, self.options.max_batch_size, wait, self.shares_work
        )

        def collect() -> list[Translation]:
            results = pending()
            if sampled:
                samples = self.search_options.merge_samples(
                    [result.hypotheses for result in results]
                )
                results = list(map(Translation.of, samples))
            if self.search_options.may_block_phrases:
                for i, constraints in enumerate(request.search.constraints):
                    problem = self.search_options.unmet_phrases(constraints, results[i].hypotheses)
                    if problem:
                        results[i] = Translation.failed(problem)
            if len(results) == len(wanted):
                return results
            decoded = iter(results)
            return [next(decoded) if is_wanted else self.empty() for is_wanted in wanted]

        return collect

    def _to_translations(self, results: list[NativeHypotheses]) -> list[Translation]:
        """Wraps a batch's native results, making text only of each best hypothesis."""
        tokenizer, eos = self.model.target_tokenizer, self.model.eos_id
        best = [hypotheses[0][0] if hypotheses else (eos,) for hypotheses in results]
        texts = tokenizer.decode(best, self.threads) if tokenizer else [""] * len(best)
        truncated = [bool(hypotheses) and hypotheses[0][4] for hypotheses in results]
        return list(map(Translation, texts, results, itertools.repeat(self._expand), truncated))
