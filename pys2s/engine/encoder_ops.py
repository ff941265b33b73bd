"""The ops that turn a batch's sources into a memory and a start state."""

from typing import NamedTuple

import numpy as np

from pys2s import _native
from pys2s.devices.backend import Buffer, Op
from pys2s.engine.plan import Plan, Term
from pys2s.engine.products import Projection
from pys2s.model.config import GATES, STATES, EncoderConfig


class Encoded(NamedTuple):
    # A row for each source token; for a decoder without attention, one for each sentence.
    memory: Buffer | None
    # Each layer's h (and c), as terms to be added and activated.
    start: list[list[Term]]
    activation: str


class EncoderOps:
    """`given_memory` and `given_state` are the buffers that a caller's own encoder fills."""

    def __init__(self, plan: Plan) -> None:
        self._plan, config = plan, plan.config
        self.ops: list[Op] = []
        self.given_memory = self.given_state = None
        memory = summary = None
        if config.encoder and plan.mode.from_text:
            memory, summary = self._encode_text(config.encoder)
        elif config.decoder.memory_size or (config.start == "mean" and not plan.mode.given_state):
            memory = self.given_memory = plan.buffer(
                plan.capacity.source_tokens, config.memory_size
            )
            if config.decoder.score == "none":
                memory = self._mean(memory)
        if plan.mode.given_state:
            self.given_state = plan.buffer(plan.capacity.sentences, config.decoder.state_size)
            self.encoded = Encoded(memory, self._per_state([self.given_state]), "none")
            return
        if config.start == "mean" and summary is None:
            summary = self._mean(self.given_memory)
        self.encoded = Encoded(memory, self._per_state(self._bridge(summary)), config.bridge)

    def _encode_text(self, config: EncoderConfig) -> tuple[Buffer, Buffer]:
        plan, size = self._plan, config.output_size
        tokens, sentences = plan.capacity.source_tokens, plan.capacity.sentences
        embedded = (plan.constant("encoder.embedding.weight"), plan.source_ids)
        ops, x = plan.gather(plan.tokens, embedded, tokens)
        self.ops += ops
        finals = plan.buffer(sentences, config.state_size)
        slots = (finals[:, start : start + size] for start in range(0, config.state_size, size))
        width = config.hidden_size * config.direction_count
        for layer in range(config.layers):
            final_h = next(slots)
            h = plan.buffer(sentences, width) if config.directions == "summed" else final_h
            c = plan.buffer(sentences, width, float32=True) if config.cell == "lstm" else None
            x = self._layer(config, layer, x, h, c)
            if h is not final_h:
                self.ops.append(plan.combine(plan.sentences, final_h, _directions(h, size)))
            if c is not None:
                self.ops.append(plan.combine(plan.sentences, next(slots), _directions(c, size)))
        if config.directions == "summed":
            both, x = x, plan.buffer(tokens, size)
            self.ops.append(plan.combine(plan.tokens, x, _directions(both, size)))
        summary = self._mean(x) if plan.config.start == "mean" else finals
        return final_h if plan.config.decoder.score == "none" else x, summary

    def _layer(self, config: EncoderConfig, layer: int, x: Buffer, h: Buffer, c: Buffer) -> Buffer:
        plan, backend = self._plan, self._plan.backend
        suffixes = ("", "_reverse")[: config.direction_count]

        def names(kind: str) -> list[str]:
            return [f"encoder.rnn.{kind}_l{layer}{end}" for end in suffixes]

        def tensors(kind: str) -> list[np.ndarray]:
            return list(map(plan.model.tensor, names(kind)))

        def bias(kind: str) -> Buffer:
            return plan.shared(
                f"encoder.{layer}.{kind}", lambda: backend.constant(np.concatenate(tensors(kind)))
            )

        tokens, width = plan.capacity.source_tokens, h.shape[1]
        gates = Projection(
            plan,
            f"encoder.{layer}.input",
            {"gates": plan.weight(*names("weight_ih"))},
            tokens,
            groups=len(suffixes),
        )
        outputs = plan.buffer(tokens, width)
        hidden = plan.buffer(plan.capacity.sentences, GATES[config.cell] * width)
        op = _native.recurrence(
            plan.batch,
            config.cell,
            len(suffixes),
            outputs,
            h,
            c,
            gates.whole,
            bias("bias_ih"),
            hidden,
            bias("bias_hh"),
        )
        weights = plan.shared(
            f"encoder.{layer}.hidden", lambda: backend.pack_recurrent(tensors("weight_hh"))
        )
        gain = plan.weight(*names("weight_hh")).gain
        self.ops += [
            *gates.apply(plan.tokens, x),
            backend.encoder_layer(
                plan.sentences, op, h, hidden, weights, None if gain is None else gain[0]
            ),
        ]
        return outputs

    def _mean(self, memory: Buffer) -> Buffer:
        # Before the first step each sentence has one row, so uniform attention is its mean.
        plan = self._plan
        mean = plan.buffer(plan.row_capacity, memory.shape[1])
        op = _native.attend(plan.batch, 0, "uniform", mean, memory)
        self.ops.append(plan.backend.kernel(plan.sentences, op))
        return mean

    def _bridge(self, summary: Buffer) -> list[Buffer]:
        plan = self._plan
        if plan.config.bridge == "none":
            return [] if plan.config.start == "zeros" else [summary]
        bridge = Projection(
            plan, "bridge", {"state": plan.weight("bridge.weight")}, plan.capacity.sentences
        )
        self.ops += bridge.apply(plan.sentences, summary)
        return [bridge.whole, plan.constant("bridge.bias")]

    def _per_state(self, terms: list[Buffer]) -> list[list[Term]]:
        """Cuts flat terms into states; a term as wide as one state serves them all."""
        decoder = self._plan.config.decoder
        size = decoder.hidden_size
        return [
            [
                term if term.shape[-1] == size else term[..., i * size : (i + 1) * size]
                for term in terms
            ]
            for i in range(decoder.layers * STATES[decoder.cell])
        ]


def _directions(buffer: Buffer, size: int) -> list[Term]:
    """The terms whose sum is `size` wide: both directions if they are summed, else the whole."""
    return [buffer[:, start : start + size] for start in range(0, buffer.shape[1], size)]
