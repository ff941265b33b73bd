"""The search around a caller's step function."""

import dataclasses
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pys2s.decoding.alignment import align, unknown_sources
from pys2s.decoding.search_input import Constraints, SearchInput
from pys2s.decoding.search_options import (
    ModelRules,
    SearchOptions,
    Vocabulary,
    required_token_count,
)
from pys2s.devices import tensor_runners
from pys2s.errors import InputError, SentenceError
from pys2s.options import DecodingOptions
from pys2s.results import Hypothesis, build_hypotheses
from pys2s.step_functions.caller import CallerModel
from pys2s.step_functions.stepper import Stepper

MAX_EOS = 32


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


class Search:
    """One call of `beam_search`: alternates the caller's steps with the native search's."""

    def __init__(
        self, arguments: SearchArguments, models: list[CallerModel], device: torch.device
    ) -> None:
        self._arguments = arguments
        self._options = arguments.options
        self._models = models
        self._device = device
        self._count = len(arguments.limits)
        # The caller's sentence for each native one: a sample is a sentence of its own.
        copies = self._options.samples
        self._origins = torch.arange(self._count, device="cpu").repeat_interleave(copies)
        self._attention: list[tuple[Tensor, Tensor]] = []

    def run(self) -> list[list[Hypothesis]]:
        """Decodes until every sentence is done, and returns each one's hypotheses."""
        arguments, models, options = self._arguments, self._models, self._options
        outputs = self._first_outputs()
        search_options, stepper = self._create_stepper(*outputs[0])
        if arguments.prompts:
            # This step only moves the first token, which the model has read, into the history.
            self._advance(stepper, outputs)
        while True:
            rows, width = stepper.rows, stepper.width
            self._advance(stepper, outputs)
            if not stepper.live:
                break
            layout_changed = (rows, width) != (stepper.rows, stepper.width)
            for model in models:
                if layout_changed or width > 1:
                    model.follow_parents(stepper.parents, rows)
                if layout_changed:
                    model.follow_sentences(lambda: self._origins[stepper.sentences()], self._count)
            # A copy, because the step may keep its tokens, and the next step overwrites ours.
            tokens = stepper.tokens.to(self._device, copy=True)
            outputs = [model(tokens) for model in models]
        found = list(map(build_hypotheses, stepper.results()))
        for index, constraint in enumerate(self._phrase_constraints):
            if problem := search_options.unmet_phrases(constraint, found[index]):
                raise SentenceError(index, problem)
        if options.needs_attention:
            self._read_attention(stepper, found)
        return search_options.merge_samples(found) if search_options.copies > 1 else found

    def _first_outputs(self) -> list[tuple[Any, Any]]:
        """Runs each model's first step, on BOS or on the first id of each prompt."""
        arguments, options = self._arguments, self._options
        width = 1 if arguments.drop_finished or options.sampling else options.beam_size
        sentences = self._origins.repeat_interleave(width) if width > 1 else self._origins
        if len(sentences) > self._count:
            for model in self._models:
                model.follow_parents(sentences.to(self._device), self._count)
                model.follow_sentences(lambda: sentences, self._count)
        if arguments.prompts:
            first_ids = [ids[0] for ids in arguments.prompts]
        else:
            first_ids = [arguments.bos or 0] * self._count
        tokens = torch.tensor(first_ids, device="cpu")[sentences].to(self._device)
        return [model(tokens) for model in self._models]

    def _create_stepper(self, logits: Any, attention: Any) -> tuple[SearchOptions, Stepper]:
        """Sets up the native search. The first step's logits show the vocabulary's size."""
        arguments, options = self._arguments, self._options
        logits = logits[0] if isinstance(logits, list | tuple) and logits else logits
        if not isinstance(logits, Tensor) or not logits.ndim or not logits.numel():
            raise InputError("a step must return its logits as a tensor [rows, vocabulary]")
        uses_attention = options.needs_attention or options.coverage_penalty
        if uses_attention and not isinstance(attention, Tensor):
            raise InputError("these options need a step that returns (logits, state, attention)")
        size = logits.shape[-1]
        if len(arguments.eos) > MAX_EOS or not all(is_id(id, size) for id in arguments.eos):
            raise InputError(f"eos_id must be at most {MAX_EOS} ids below {size}")
        if arguments.unk is not None and not is_id(arguments.unk, size):
            raise InputError(f"unk_id must be an id below {size}")
        # BOS may be one past what the model can produce.
        banned = [id for id in {arguments.pad, arguments.bos} - {*arguments.eos} if is_id(id, size)]
        vocabulary = Vocabulary(size, arguments.eos, tuple(banned), arguments.unk)  # type: ignore[arg-type]
        search_options = SearchOptions(options, vocabulary, ModelRules(stopping=arguments.stopping))
        source_length = attention.shape[-1] if options.coverage_penalty else 1
        search = self._search_input(search_options, source_length, size)
        self._phrase_constraints = search.constraints if search.rules.phrases else []
        if search_options.copies > 1:
            search, _ = search_options.repeat_for_samples(search)
        runner = tensor_runners.runner_for(logits.device)
        return search_options, Stepper(
            runner, search, size, arguments.bos or 0, arguments.drop_finished
        )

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
            prompt = [prompt[0] if prompt[0] < vocabulary else 0, *prompt[1:]]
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

    def _advance(self, stepper: Stepper, outputs: list[tuple[Any, Any]]) -> None:
        """Checks the models' outputs, blends them if there are several, and extends the beams."""
        logits, attention = outputs[0]
        options = self._options
        if options.needs_attention or options.coverage_penalty:
            if (
                not isinstance(attention, Tensor)
                or attention.numel() != stepper.rows * attention.shape[-1]
            ):
                raise InputError(f"a step's attention must be [{stepper.rows}, source positions]")
            attention = attention.reshape(stepper.rows, -1)
        if options.needs_attention:
            self._attention.append((attention.to(torch.float32, copy=True), stepper.sentences()))
        if len(outputs) == 1 and not isinstance(logits, list | tuple):
            stepper.advance(stepper.logits(logits), self._arguments.normalize, None, attention)
            return
        if not self._arguments.normalize:
            raise InputError("ensembles and fusion take logits, so normalize must stay on")
        members = list(
            map(stepper.logits, logits if isinstance(logits, list | tuple) else [logits])
        )
        lm = stepper.logits(outputs[1][0]) if len(outputs) > 1 else None
        scores, model_scores = stepper.blend(members, lm, options.fusion_weight)
        stepper.advance(scores, False, model_scores, attention)

    def _read_attention(self, stepper: Stepper, found: list[list[Hypothesis]]) -> None:
        """Traces each hypothesis's attention, for the options that return or use it."""
        arguments, options = self._arguments, self._options
        steps = []
        for weights, sentences in self._attention:
            first_rows = {s: row for row, s in reversed(list(enumerate(sentences.tolist())))}
            steps.append((weights.cpu().numpy(), first_rows))
        for s, (hypotheses, origin) in enumerate(zip(found, self._origins.tolist(), strict=True)):
            for rank, hypothesis in enumerate(hypotheses):
                path = zip(steps, stepper.beams(s, rank), strict=False)
                rows = [weights[first_rows[s] + beam] for (weights, first_rows), beam in path]
                ids = hypothesis.ids
                attention = np.stack(rows[-len(ids) :])
                if options.return_attention:
                    hypothesis.attention = attention
                if options.return_alignment:
                    words = [-1 if id in arguments.eos else i for i, id in enumerate(ids)]
                    hypothesis.alignment = align(attention, range(attention.shape[1]), words)
                if options.replace_unknowns and arguments.sources and arguments.unk is not None:
                    source = arguments.sources[origin]
                    places = unknown_sources(attention[:, : len(source)], ids, arguments.unk)
                    hypothesis.ids = [
                        source[places[i]] if i in places else id for i, id in enumerate(ids)
                    ]


def is_id(value: Any, size: int) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) < size
