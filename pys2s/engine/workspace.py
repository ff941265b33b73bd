"""One batch's worth of buffers, with the whole search bound to them."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from pys2s import _native
from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Backend
from pys2s.engine.decoder_ops import DecoderOps
from pys2s.engine.encoder_ops import EncoderOps
from pys2s.engine.output_ops import output_ops
from pys2s.engine.plan import Plan
from pys2s.engine.request import Generated, Mode, NativeHypotheses, Request
from pys2s.model.ensemble import Ensemble


class Workspace:
    """`packed` has each model's prepared weights, which every workspace of an engine shares."""

    def __init__(
        self,
        models: Ensemble,
        backend: Backend,
        packed: dict[Any, dict[str, Any]],
        mode: Mode,
        capacity: BatchShape,
    ) -> None:
        self.mode, self.capacity, self._backend = mode, capacity, backend
        plan = Plan(models.first, backend, packed, mode, capacity)
        plans = [plan, *(plan.for_model(model) for model in models.members[1:])]
        if models.lm and mode.lm_weight:
            plans.append(plan.for_model(models.lm, given_state=False))
        self._batch, self._history = plan.batch, plan.history
        self._encoders = [EncoderOps(each) for each in plans]
        self._decoders = decoders = [
            DecoderOps(each, encoder.encoded)
            for each, encoder in zip(plans, self._encoders, strict=True)
        ]
        prologue = [backend.kernel(plan.sentences, _native.start(plan.batch))]
        for encoder, decoder in zip(self._encoders, decoders, strict=True):
            prologue += encoder.ops + decoder.prologue()
        count = len(models.members)
        outputs = output_ops(decoders[:count], decoders[count] if decoders[count:] else None)
        steps = [
            [op for decoder in decoders for op in decoder.predict(parity)]
            + outputs[parity]
            + [op for decoder in decoders for op in decoder.look_ahead(parity)]
            for parity in (0, 1)
        ]
        self._program = backend.program(plan.batch, prologue, steps)

    def run(
        self, request: Request, size: BatchShape, alone: bool, abandoned: threading.Event | None
    ) -> list[NativeHypotheses]:
        self._load(request)
        for _ in self._program(size, alone, False):
            if abandoned and abandoned.is_set():
                raise CancelledError
        results = self._batch.results()
        return self._with_attention(results, request, size) if self.mode.attention else results

    def generate(self, request: Request, size: BatchShape) -> Iterator[Generated]:
        """For one sentence with a beam of one."""
        self._load(request)
        known, words = 0, _native.INT_LAYOUT
        for steps in self._program(size, False, True):
            history = self._history[
                words["Extension"] * known : words["Extension"] * (known + steps)
            ]
            for link in self._backend.read(history).reshape(-1, words["Extension"]):
                log_prob = link.view(np.float32)[words["Extension.log_prob"]]
                yield int(link[words["Extension.token"]]), float(log_prob), False
            known += steps
        for ids, log_probs, *_ in self._batch.results()[0]:
            for i in range(known, len(ids)):
                yield ids[i], float(np.frombuffer(log_probs, np.float32)[i]), i + 1 == len(ids)

    def _load(self, request: Request) -> None:
        request.search.load(self._batch, request.source_ids)
        for encoder in self._encoders:
            if encoder.given_memory is not None:
                self._backend.write(encoder.given_memory, request.encoded.memory_rows())
            if encoder.given_state is not None:
                self._backend.write(encoder.given_state, request.encoded.state_rows())

    def _with_attention(
        self, results: list[NativeHypotheses], request: Request, size: BatchShape
    ) -> list[NativeHypotheses]:
        kept = self._decoders[0].context.weights
        assert kept is not None
        weights = self._backend.read(kept[: size.attention])

        def trace(sentence: int, rank: int) -> np.ndarray:
            offsets = self._batch.attention_offsets(sentence, rank)
            return weights[np.add.outer(offsets, np.arange(request.search.lengths[sentence]))]

        return [
            tuple((*found, trace(s, rank)) for rank, found in enumerate(hypotheses))
            for s, hypotheses in enumerate(results)
        ]
