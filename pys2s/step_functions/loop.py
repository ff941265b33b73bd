"""The search around a caller's step function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pys2s.devices import tensor_runners
from pys2s.errors import InputError
from pys2s.results import Hypothesis, build_hypotheses
from pys2s.step_functions.caller import CallerModel
from pys2s.step_functions.setup import BLENDS_LOGITS, NO_ATTENTION, SearchArguments, SearchSetup
from pys2s.step_functions.stepper import Stepper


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
        setup, stepper = self._create_stepper(*outputs[0])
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
        if options.needs_attention:
            self._read_attention(stepper, found)
        return setup.finish(found)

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

    def _create_stepper(self, logits: Any, attention: Any) -> tuple[SearchSetup, Stepper]:
        """Sets up the native search. The first step's logits show the vocabulary's size."""
        arguments, options = self._arguments, self._options
        logits = logits[0] if isinstance(logits, list | tuple) and logits else logits
        if not isinstance(logits, Tensor) or not logits.ndim or not logits.numel():
            raise InputError("a step must return its logits as a tensor [rows, vocabulary]")
        if arguments.uses_attention and not isinstance(attention, Tensor):
            raise InputError(NO_ATTENTION)
        size = logits.shape[-1]
        setup = SearchSetup(arguments, size, attention.shape[-1] if options.coverage_penalty else 1)
        runner = tensor_runners.runner_for(logits.device)
        return setup, Stepper(
            runner, setup.search, size, arguments.bos or 0, arguments.drop_finished
        )

    def _advance(self, stepper: Stepper, outputs: list[tuple[Any, Any]]) -> None:
        """Checks the models' outputs, blends them if there are several, and extends the beams."""
        logits, attention = outputs[0]
        options = self._options
        if self._arguments.uses_attention:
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
            raise InputError(BLENDS_LOGITS)
        members = list(
            map(stepper.logits, logits if isinstance(logits, list | tuple) else [logits])
        )
        lm = stepper.logits(outputs[1][0]) if len(outputs) > 1 else None
        scores, model_scores = stepper.blend(members, lm, options.fusion_weight)
        stepper.advance(scores, False, model_scores, attention)

    def _read_attention(self, stepper: Stepper, found: list[list[Hypothesis]]) -> None:
        """Gives each hypothesis the attention of the rows that it went through."""
        steps = []
        for weights, sentences in self._attention:
            first_rows = {s: row for row, s in reversed(list(enumerate(sentences.tolist())))}
            steps.append((weights.cpu().numpy(), first_rows))
        for s, hypotheses in enumerate(found):
            for rank, hypothesis in enumerate(hypotheses):
                path = zip(steps, stepper.beams(s, rank), strict=False)
                rows = [weights[first_rows[s] + beam] for (weights, first_rows), beam in path]
                hypothesis.attention = np.stack(rows)
