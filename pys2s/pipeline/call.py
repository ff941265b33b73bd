"""One call's options, applied to sentences of ids."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pys2s.decoding.search_input import Constraints, Rules, SearchInput
from pys2s.decoding.search_options import SearchOptions, Vocabulary
from pys2s.engine.encoder_output import check_encoder_output
from pys2s.engine.engine import Engine
from pys2s.engine.request import Generated, Mode, NativeHypotheses, Request
from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.model.config import EncoderConfig
from pys2s.options import MAX_DECODING_LENGTH, MAX_SOURCE_LENGTH, DecodingOptions
from pys2s.pipeline import attention
from pys2s.pipeline.inputs import check_lengths
from pys2s.results import Hypothesis, Translation, build_hypotheses, checked

Pending = Callable[[], list[Translation]]

_FEW_DRAWN = 64


class Sources(NamedTuple):
    """An entry for each sentence. `constraints` is empty unless the call is guided."""

    ids: list[list[int]]
    constraints: list[Constraints]
    written: Sequence[Any]  # as text, tokens or ids


class Call:
    # Whether a small job is cut up among the workers; not when other callers keep them busy.
    shares_work = True

    def __init__(self, engine: Engine, options: DecodingOptions, threads: int) -> None:
        self.engine, self.options, self.threads = engine, options, threads
        self.model = model = engine.models.first
        config, tokenizer = model.config, model.target_tokenizer
        if config.decoder.score == "none" and (options.needs_attention or options.coverage_penalty):
            raise InputError("this model has no attention, which the options need")
        if options.lm_weight and not engine.models.lm:
            raise InputError("lm_weight needs a language model: pass lm to the Translator")
        self._lm_weight = options.fusion_weight if engine.models.lm else 0.0
        vocabulary = Vocabulary(
            config.decoder.vocab_size,
            (config.eos_id,),
            tuple(config.banned_ids),
            tokenizer.unk_id if tokenizer else None,
            tokenizer,
        )
        self.search_options = SearchOptions(options, vocabulary, min_length=1)
        self._expand = functools.partial(build_hypotheses, eos=vocabulary.eos, tokenizer=tokenizer)

    @property
    def encoder(self) -> EncoderConfig:
        if not self.model.config.encoder:
            raise ModelError("this model has no text encoder: use decode, or score without sources")
        return self.model.config.encoder

    def constraints(self, count: int, ids: list[list[int]] | None = None) -> list[Constraints]:
        """For all of a call's sentences."""
        self.search_options.check_count(count)
        sources: Any = ids or [None] * count
        tokenizer, glossary = self.model.source_tokenizer, self.options.glossary
        if ids and tokenizer and glossary and all(isinstance(term, str) for term in glossary):
            sources = tokenizer.decode(ids)
        return (
            list(map(self.search_options.constraints_for, range(count), sources))
            if self.search_options.constrained
            else []
        )

    def translate(self, sources: Sources, wait: bool) -> Pending:
        pending = self._submit(self._request(sources), list(map(bool, sources.ids)), wait)
        if not self.options.needs_attention:
            return pending
        return lambda: attention.read(
            pending(), self.model, self.options, sources.ids, sources.written
        )

    def generate(self, sources: Sources) -> Iterator[Generated]:
        """The ids of one sentence, as they are chosen."""
        return self.engine.generate(self._request(sources))

    def decode(self, memory: Any, state: Any, mask: Any) -> list[Translation]:
        if memory is None and self.options.max_decoding_length is None:
            raise InputError("without a memory, pass max_decoding_length")
        if self.options.replace_unknowns:
            raise InputError("replace_unknowns needs a source text")
        for model in self.engine.models.members:
            encoded = check_encoder_output(model.config, memory, state, mask)
        lengths = encoded.mask.sum(1).tolist()
        check_lengths(lengths, MAX_SOURCE_LENGTH)
        search = self.search_options.search_input(
            lengths, self._limits(lengths), self.constraints(len(lengths))
        )
        mode = self._mode(search)._replace(from_text=False, given_state=state is not None)
        translations = self._submit(
            Request(mode, search, None, encoded), [True] * len(lengths), True
        )()
        if self.options.needs_attention:
            attention.read_given(translations, self.model, self.options, encoded.mask)
        return checked(translations)

    def score(self, ids: list[list[int]] | None, forced: list[list[int]]) -> list[Hypothesis]:
        """`ids` are the sources, if the model takes any."""
        limits = list(map(len, forced))
        check_lengths(limits, MAX_DECODING_LENGTH)
        prepared, lengths = None, [1] * len(forced)
        if ids is None:
            check_encoder_output(self.model.config, None, None, None)
        else:
            prepared, lengths = self._prepare(ids)
            if 0 in lengths:
                raise SentenceError(lengths.index(0), "is blank, and this model cannot encode that")
        rules = Rules((self.model.config.eos_id,))
        search = SearchInput(
            rules, self.search_options.settings, lengths, limits, list(map(Constraints, forced))
        )
        mode = self._mode(search)._replace(from_text=ids is not None)
        translations = self._submit(
            Request(mode, search, prepared), list(map(bool, forced)), True
        )()
        if self.options.needs_attention and ids is not None:
            attention.read(translations, self.model, self.options, ids, None)
        return [translation.hypotheses[0] for translation in translations]

    def empty(self) -> Translation:
        """What a blank sentence gives."""
        return Translation.of([attention.empty_hypothesis(self.options)])

    def _request(self, sources: Sources) -> Request:
        prepared, lengths = self._prepare(sources.ids)
        limits = self._limits(list(map(len, sources.ids)))
        search = self.search_options.search_input(lengths, limits, sources.constraints)
        return Request(self._mode(search), search, prepared)

    def _prepare(self, ids: list[list[int]]) -> tuple[list[tuple[int, ...]], list[int]]:
        check_lengths(list(map(len, ids)), MAX_SOURCE_LENGTH)
        prepared = list(map(self.encoder.prepare, ids))
        return prepared, list(map(len, prepared))

    def _limits(self, lengths: list[int]) -> list[int]:
        limits = {length: self.model.config.length_limit(length) for length in set(lengths)}
        return list(map(limits.__getitem__, lengths))

    def _mode(self, search: SearchInput) -> Mode:
        many = search.rules.sampling and not 0 < (self.options.sampling_topk or 0) <= _FEW_DRAWN
        return Mode(
            search.rules,
            self.options.needs_attention,
            lm_weight=self._lm_weight,
            draws_from_many=many,
        )

    def _submit(self, request: Request, wanted: list[bool], wait: bool) -> Pending:
        """A sentence that is not `wanted` gets an empty result, and never reaches the engine."""
        if not all(wanted):
            request = request.select(list(itertools.compress(itertools.count(), wanted)))
        sampled = request.mode.rules.sampling and self.search_options.copies > 1
        if sampled:
            search, origins = self.search_options.draw_copies(request.search)
            request = request.select(origins)._replace(search=search)
        pending = self.engine.submit(
            request, self._finish, self.options.max_batch_size, wait, self.shares_work
        )

        def collect() -> list[Translation]:
            results = pending()
            if sampled:
                samples = self.search_options.gather_copies(
                    [result.hypotheses for result in results]
                )
                results = list(map(Translation.of, samples))
            for i, constraint in enumerate(
                request.search.constraints if self.search_options.may_block_phrases else ()
            ):
                if problem := self.search_options.unmet_phrases(constraint, results[i].hypotheses):
                    results[i] = Translation.failed(problem)
            if len(results) == len(wanted):
                return results
            found = iter(results)
            return [next(found) if is_wanted else self.empty() for is_wanted in wanted]

        return collect

    def _finish(self, results: list[NativeHypotheses]) -> list[Translation]:
        tokenizer, eos = self.model.target_tokenizer, self.model.config.eos_id
        best = [found[0][0] if found else (eos,) for found in results]
        texts = tokenizer.decode(best, self.threads) if tokenizer else [""] * len(best)
        truncated = [ids[-1] != eos for ids in best]
        return list(map(Translation, texts, results, itertools.repeat(self._expand), truncated))
