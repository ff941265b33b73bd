"""The buffers for one batch at a time, with a whole search bound to them."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError

import numpy as np

from pys2s import _native
from pys2s.decoding.ensembles import blend_terms
from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Backend, Buffer, Head, Op, OpLists
from pys2s.engine.lowering import Lowering, allocate, allocate_caches
from pys2s.engine.plan import Plan
from pys2s.engine.request import Generated, Mode, NativeHypotheses, Request
from pys2s.engine.search_buffers import SearchBuffers
from pys2s.engine.weights import DeviceWeights
from pys2s.graph import ops
from pys2s.graph.generic_ops import Scores
from pys2s.graph.ops import Rows, Value


class Workspace:
    """Runs batches of one mode that fit its `capacity`, on one worker at a time."""

    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        weights: DeviceWeights,
        mode: Mode,
        capacity: BatchShape,
    ) -> None:
        self.mode = mode
        self.capacity = capacity
        self._plan = plan
        self._backend = backend
        self._weights = weights
        # The attention weights that a traced step returns.
        self._given_attention = next(iter(plan.graph.outputs[0].inputs[1:]), None)
        if self._given_attention:
            capacity = capacity._replace(longest_source=self._given_attention.width)
        self.search = SearchBuffers(
            plan.facts.source_vocabulary, plan.vocabulary, backend, mode, capacity
        )
        self._attention = None
        if mode.keeps_attention:
            self._attention = backend.zeros((capacity.attention,), float32=True)
        rows = {
            Rows.SENTENCE: capacity.sentences,
            Rows.SOURCE: capacity.source_tokens,
            Rows.HYPOTHESIS: capacity.sentences * mode.rules.beam_size,
        }
        buffers = allocate(plan.buffers, backend, rows)
        self.bytes = sum(
            count * plan.buffers.bytes_per_row(kind, backend.item_size)
            for kind, count in rows.items()
        )
        self._inputs = [
            (value.role, buffer)
            for value, buffer in buffers[0].items()
            if isinstance(value, ops.Input)
        ]
        self.ops = self._bind(buffers)
        self._program = backend.program(self.search.batch, self.ops, plan.error_magnification)

    def run(
        self, request: Request, shape: BatchShape, alone: bool, abandoned: threading.Event | None
    ) -> list[NativeHypotheses]:
        """Decodes a batch. `alone` says that no other is running, so it may use every thread."""
        self._load(request)
        for _ in self._program(shape, alone, False):
            if abandoned and abandoned.is_set():
                raise CancelledError
        results = self.search.batch.results()
        return self._with_attention(results, request, shape) if self.mode.attention else results

    def generate(self, request: Request, shape: BatchShape) -> Iterator[Generated]:
        """Yields the tokens of one sentence, with a beam of one, as they are chosen."""
        self._load(request)
        layout = _native.INT_LAYOUT
        history = self.search.history.reshape(-1, layout["Extension"])
        prompt = request.search.constraints[0].prompt if request.search.constraints else 0
        done = yielded = 0
        for steps in self._program(shape, False, True):
            done += steps
            for extension in self._backend.read(history[prompt + yielded : done]):
                yielded += 1
                log_prob = extension.view(np.float32)[layout["Extension.log_prob"]]
                yield int(extension[layout["Extension.token"]]), float(log_prob), False
        for ids, log_probs, *_ in self.search.batch.results()[0]:
            for i in range(yielded, len(ids)):
                yield ids[i], float(np.frombuffer(log_probs, np.float32)[i]), i + 1 == len(ids)

    def _bind(self, buffers: list[dict[Value, Buffer]]) -> OpLists:
        """Lowers the plan's ops, and puts the search's own among them."""
        schedule, search = self._plan.schedule, self.search
        caches = allocate_caches(schedule, self._backend, self.capacity, self.mode.rules.beam_size)
        even, odd = (
            Lowering(self._backend, self._weights, search, buffers, caches, self._attention, parity)
            for parity in (0, 1)
        )

        def lower(lowering: Lowering, section: list[Value]) -> list[tuple[object, Op]]:
            return [(op, kernel) for op in section for kernel in lowering.lower(op)]

        start = self._backend.kernel(search.sentences, _native.start(search.batch))
        once_a_batch = [("start of the search", start), *lower(even, schedule.once_a_batch)]
        steps = [lower(lowering, schedule.before_output) for lowering in (even, odd)]
        given = [
            each.buffer(self._given_attention) if self._given_attention else None
            for each in (even, odd)
        ]
        if self._given_attention and self.mode.attention:
            for parity, step in enumerate(steps):
                keep = _native.keep_attention(search.batch, parity, given[parity], self._attention)
                step.append(
                    (
                        "attention weights",
                        self._backend.kernel(search.hypotheses[parity].live, keep),
                    )
                )
        if self.mode.rules.edits:
            for step, edit in zip(steps, self._edits(given), strict=True):
                step.append(("decoding options", edit))
        outputs = self._outputs(even, odd)
        for step, output, lowering in zip(steps, outputs, (even, odd), strict=True):
            step += [(schedule.outputs[0], kernel) for kernel in output]
            step += lower(lowering, schedule.after_pruning)
        return OpLists(once_a_batch, *steps)

    def _outputs(self, even: Lowering, odd: Lowering) -> list[list[Op]]:
        """Returns the ops from all the models' features to the next beam, for each parity."""
        mode, outputs = self.mode, self._plan.schedule.outputs
        members = outputs[: self._plan.facts.members]
        lm = outputs[-1] if len(outputs) > len(members) else None
        # A heavy language model multiplies its rounding errors past what screening can mend.
        screened = not mode.draws_from_many and mode.lm_weight <= 1
        heads = []
        for output, kind, weight in blend_terms(members, lm, mode.lm_weight):
            features = [even.buffer(output.inputs[0]), odd.buffer(output.inputs[0])]
            if isinstance(output, Scores):
                heads.append(Head(features, None, kind, weight, output.normalize))
            else:
                heads.append(Head(features, self._weights.output(output, screened), kind, weight))
        counts = [hypotheses.live for hypotheses in self.search.hypotheses]
        return self._backend.output(self.search.batch, counts, heads)

    def _edits(self, given_attention: list[Buffer]) -> list[Op]:
        """Returns the op that applies penalties and constraints to the beam, for each parity."""
        tokenizer, rules = self._plan.facts.target_tokenizer, self.mode.rules
        attention = self._attention if rules.coverage else None
        continues_word = None
        if rules.phrases and tokenizer:
            continues_word = self._weights.word_continuations(tokenizer)
        return [
            self._backend.kernel(
                hypotheses.live,
                _native.edit(
                    self.search.batch, parity, attention, given_attention[parity], continues_word
                ),
            )
            for parity, hypotheses in enumerate(self.search.hypotheses)
        ]

    def _load(self, request: Request) -> None:
        request.search.load(self.search.batch, request.source_ids)
        for role, buffer in self._inputs:
            assert request.encoded
            self._backend.write(buffer, request.encoded.rows(role))

    def _with_attention(
        self, results: list[NativeHypotheses], request: Request, shape: BatchShape
    ) -> list[NativeHypotheses]:
        """Appends its attention weights, [tokens, source positions], to each hypothesis."""
        assert self._attention is not None
        weights = self._backend.read(self._attention[: shape.attention])

        def attention_of(sentence: int, rank: int) -> np.ndarray:
            offsets = self.search.batch.attention_offsets(sentence, rank)
            return weights[np.add.outer(offsets, np.arange(request.search.lengths[sentence]))]

        return [
            tuple((*found, attention_of(sentence, rank)) for rank, found in enumerate(hypotheses))
            for sentence, hypotheses in enumerate(results)
        ]
