"""Binds a graph's ops to native kernels and to buffers. The CPU and CUDA share all of this."""

from typing import Any

from pys2s import _native
from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Backend, Buffer, Cache, Count, Op
from pys2s.engine.buffers import BufferLayout
from pys2s.engine.search_buffers import SearchBuffers
from pys2s.engine.weights import DeviceWeights
from pys2s.graph import generic_ops, ops
from pys2s.graph.graph import Schedule
from pys2s.graph.ops import Rows, Value

# What a kernel reads: a buffer, or a buffer and the index that gathers its rows.
Term = Any


def allocate(
    layout: BufferLayout, backend: Backend, capacity: dict[Rows, int]
) -> list[dict[Value, Buffer]]:
    """Returns the buffer of each value at the even steps, and at the odd ones."""
    memory = {
        slot: backend.zeros((capacity[slot.rows] * slot.width,), slot.float32)
        for slot in layout.slots
    }
    buffers: list[dict[Value, Buffer]] = [{}, {}]
    for value, slots in layout.slots_of.items():
        for parity, slot in enumerate(slots):
            rows = capacity[slot.rows]
            buffers[parity][value] = memory[slot][: rows * value.width].reshape(rows, value.width)
    return buffers


def allocate_caches(
    schedule: Schedule, backend: Backend, capacity: BatchShape, beam_size: int
) -> dict[Value, Cache]:
    """Returns an empty cache for each attention op. Cross-attention shares that of its source."""
    tokens = capacity.steps * beam_size
    paths = capacity.sentences * beam_size * capacity.longest_limit
    caches: dict[Value, Cache] = {}
    for op in schedule.once_a_batch + schedule.every_step:
        if isinstance(op, ops.SelfAttention) and op.rows == Rows.HYPOTHESIS:
            caches[op] = backend.cache(op.heads, op.head_size, tokens, paths)
        elif isinstance(op, ops.CrossAttention) and op.inputs[1] in caches:
            caches[op] = caches[op.inputs[1]]
        elif isinstance(op, ops.SelfAttention | ops.KeyValues | ops.CrossAttention):
            caches[op] = backend.cache(op.heads, op.head_size, 0, 0)
    return caches


class Lowering:
    """Makes the native ops of the even steps, at a `parity` of 0, or of the odd ones.

    The ops that run once a batch belong to the even steps, since the first step is one of those.
    """

    def __init__(
        self,
        backend: Backend,
        weights: DeviceWeights,
        search: SearchBuffers,
        buffers: list[dict[Value, Buffer]],
        caches: dict[Value, Cache],
        attention_weights: Buffer | None,
        parity: int,
    ) -> None:
        self._backend = backend
        self._weights = weights
        self._search = search
        self._buffers = buffers
        self._caches = caches
        self._attention_weights = attention_weights
        self._parity = parity
        self._hypotheses = search.hypotheses[parity]

    def lower(self, op: Value) -> list[Op]:
        """Returns the native ops that compute one op of a schedule."""
        match op:
            case ops.Linear():
                x, weights = self._term(op, 0), self._weights.matrix(op.weight)
                return [self._backend.linear(self._count(op), self.buffer(op), x, weights)]
            case ops.Add():
                terms = [self._term(op, i) for i in range(len(op.inputs))]
                return [self._add(self._count(op), self.buffer(op), terms)]
            case ops.Copy():
                return [self._add(self._count(op), self.buffer(op), self._terms(op, 0))]
            case ops.Activation():
                return [self._activation(op)]
            case ops.Concat():
                return self._concat(op)
            case ops.State():
                return [self._start_state(op)]
            case ops.Norm():
                return [self._norm(op)]
            case ops.Cell():
                return [self._cell(op)]
            case ops.Scan():
                return [self._scan(op)]
            case ops.Mean():
                return [self._mean(op)]
            case ops.Attention():
                return [self._attention(op)]
            case ops.LayerNorm():
                return [self._layer_norm(op)]
            case ops.AddPositions():
                return [self._add_positions(op)]
            case ops.SelfAttention():
                return [self._self_attention(op)]
            case ops.KeyValues():
                return [self._key_values(op)]
            case ops.CrossAttention():
                return [self._cross_attention(op)]
            case generic_ops.Expression():
                return [self._expression(op)]
            case generic_ops.Indexing():
                return [self._indexing(op)]
            case generic_ops.RepeatedLinear():
                return [self._repeated_linear(op)]
        raise NotImplementedError(f"{type(op).__name__} has no kernel")

    def buffer(self, value: Value) -> Buffer:
        """Returns the buffer of a value that is not gathered."""
        return self._locate(value, self._parity)[0]

    def _add(self, count: Count, out: Buffer, terms: list[Term]) -> Op:
        return self._backend.kernel(count, _native.add(count.value, out, terms))

    def _activation(self, op: ops.Activation) -> Op:
        count, terms = self._count(op), self._terms(op, 0)
        gate = self._term(op, 1) if len(op.inputs) > 1 else None
        return self._backend.kernel(
            count, _native.add(count.value, self.buffer(op), terms, op.function, gate)
        )

    def _concat(self, op: ops.Concat) -> list[Op]:
        parts = ops.split(op, [part.width for part in op.inputs])
        return [
            self._add(self._count(op), self.buffer(part), self._terms(op, i))
            for i, part in enumerate(parts)
        ]

    def _start_state(self, op: ops.State) -> Op:
        """Leaves the start where an odd step would have left the state, for the first to read."""
        out, _ = self._locate(op.following, parity=1)
        return self._add(self._search.sentences, out, self._read_sum(op.start, Rows.SENTENCE))

    def _norm(self, op: ops.Norm) -> Op:
        count, values = self._count(op), self.buffer(op)
        if count.selection is not None:
            values = (values, count.selection)
        gain = self._weights.vector(op.gain, float32=True)
        return self._backend.kernel(count, _native.normalize(count.value, values, gain, op.groups))

    def _cell(self, op: ops.Cell) -> Op:
        count = self._count(op)
        cell = _native.cell(
            count.value,
            op.cell,
            h=self.buffer(op),
            c=self.buffer(op.c) if op.c else None,
            input=self._terms(op, 0),
            hidden=self._terms(op, 1),
            previous=self._term(op, 2),
        )
        return self._backend.kernel(count, cell)

    def _scan(self, op: ops.Scan) -> Op:
        h, hidden_gates = self.buffer(op.last_h), self.buffer(op.hidden_gates)
        recurrence = _native.recurrence(
            self._search.batch,
            op.cell,
            directions=len(op.hidden_weights),
            outputs=self.buffer(op),
            h=h,
            c=self.buffer(op.last_c) if op.last_c else None,
            input=self._term(op, 0),
            input_bias=self._weights.vector(op.input_bias),
            hidden=hidden_gates,
            hidden_bias=self._weights.vector(op.hidden_bias),
        )
        gain = self._weights.vector(op.hidden_gain, float32=True) if op.hidden_gain else None
        return self._backend.encoder_layer(
            self._search.sentences, recurrence, h, hidden_gates, self._weights.recurrent(op), gain
        )

    def _mean(self, op: ops.Mean) -> Op:
        # Before the first step each sentence has one hypothesis, so uniform attention is its mean.
        mean = _native.attend(self._search.batch, 0, "uniform", self.buffer(op), self._term(op, 0))
        return self._backend.kernel(self._search.sentences, mean)

    def _attention(self, op: ops.Attention) -> Op:
        attention = _native.attend(
            self._search.batch,
            self._parity,
            op.score,
            out=self.buffer(op),
            query=self._terms(op, 0),
            keys=self._term(op, 1),
            values=self._term(op, 2),
            addends=self._terms(op, 3),
            energy=self._weights.vector(op.energy, float32=True) if op.energy else None,
            activation=op.activation,
            weights=self._attention_weights if op.is_reported else None,
        )
        return self._backend.kernel(self._count(op), attention)

    def _layer_norm(self, op: ops.LayerNorm) -> Op:
        count = self._count(op)
        norm = _native.normalize(
            count.value,
            self.buffer(op),
            self._weights.vector(op.gain, float32=True),
            input=self._terms(op, 0),
            bias=self._weights.vector(op.bias, float32=True) if op.bias else None,
            epsilon=op.epsilon,
            centres=op.centres,
            **{output.role: self.buffer(output) for output in op.side_outputs},
        )
        return self._backend.kernel(count, norm)

    def _add_positions(self, op: ops.AddPositions) -> Op:
        embed = _native.embed(
            self._search.batch,
            self._parity,
            of_source=op.rows == Rows.SOURCE,
            out=self.buffer(op),
            tokens=self._term(op, 0),
            positions=self._weights.positions(op.table, self._longest(op)),
            scale=op.scale,
            unplaced_token=-1 if op.unplaced_id is None else op.unplaced_id,
        )
        return self._backend.kernel(self._count(op), embed)

    def _self_attention(self, op: ops.SelfAttention) -> Op:
        reach = self._longest(op) + _native.BIAS_PADDING
        return self._multi_head(
            op,
            "encoder" if op.rows == Rows.SOURCE else "decoder",
            out=self.buffer(op),
            query=self._terms(op, 0),
            keys=self._terms(op, 1),
            values=self._terms(op, 2),
            scale=op.scale,
            bias=self._weights.positions(op.bias, reach) if op.bias else None,
        )

    def _key_values(self, op: ops.KeyValues) -> Op:
        return self._multi_head(op, "memory", keys=self._terms(op, 0), values=self._terms(op, 1))

    def _cross_attention(self, op: ops.CrossAttention) -> Op:
        is_cached = isinstance(op.inputs[1], ops.KeyValues)
        return self._multi_head(
            op,
            "cross",
            out=self.buffer(op),
            query=self._terms(op, 0),
            keys=[] if is_cached else self._terms(op, 1),
            values=[] if is_cached else self._terms(op, 2),
            scale=op.scale,
            weights=self._attention_weights if op.is_reported else None,
        )

    def _multi_head(self, op: Value, kind: str, **arguments: Any) -> Op:
        count, batch, cache = self._count(op), self._search.batch, self._caches[op]
        return self._backend.multi_head(count, batch, self._parity, cache, kind=kind, **arguments)

    def _expression(self, op: generic_ops.Expression) -> Op:
        count, loops = self._count(op), op.loops()
        out_strides, *strides = zip(*(loop.strides for loop in loops), strict=True)
        reduced = [i for i, loop in enumerate(loops) if loop.is_reduced]
        expression = _native.expression(
            count.value,
            [loop.size for loop in loops],
            (self.buffer(op), 0, out_strides),
            [(self._term(op, i), each.offset, strides[i]) for i, each in enumerate(op.accesses)],
            op.instructions(),
            op.reduction if reduced else "none",
            *reduced,
        )
        return self._backend.kernel(count, expression)

    def _indexing(self, op: generic_ops.Indexing) -> Op:
        count, inputs = self._count(op), [self._term(op, i) for i in range(len(op.inputs))]
        indexing = _native.indexing(
            count.value, op.kind, op.groups, op.block, self.buffer(op), *inputs
        )
        return self._backend.kernel(count, indexing)

    def _repeated_linear(self, op: generic_ops.RepeatedLinear) -> Op:
        out, x = (
            each.reshape(len(each) * op.repeats, -1)
            for each in (self.buffer(op), self._term(op, 0))
        )
        return self._backend.linear(
            self._count(op), out, x, self._weights.matrix(op.weight), op.repeats
        )

    def _longest(self, op: Value) -> int:
        """Returns the most tokens in one of the sequences that the op's rows belong to."""
        capacity = self._search.capacity
        return capacity.longest_source if op.rows == Rows.SOURCE else capacity.longest_limit

    def _count(self, op: Value) -> Count:
        """Returns where the kernel finds its number of rows."""
        if op.rows == Rows.SENTENCE:
            return self._search.sentences
        if op.rows == Rows.SOURCE:
            return self._search.source_tokens
        if op.after_pruning and self._hypotheses.extended:
            return self._hypotheses.extended
        return self._hypotheses.live

    def _term(self, op: Value, position: int) -> Term:
        (term,) = self._terms(op, position)
        return term

    def _terms(self, op: Value, position: int) -> list[Term]:
        return self._read_sum(op.inputs[position], op.rows)

    def _read_sum(self, value: Value, reader: Rows) -> list[Term]:
        """Returns the terms that add up to a value, for a kernel with the `reader`'s rows."""
        if isinstance(value, ops.Zeros):
            return []
        if isinstance(value, ops.Add) and value.fused:
            return [term for x in value.inputs for term in self._read_sum(x, reader)]
        buffer, index = self._locate(value, self._parity)
        if (value.rows, reader) == (Rows.SENTENCE, Rows.HYPOTHESIS):
            index = self._hypotheses.sentence
        return [buffer if index is None else (buffer, index)]

    def _locate(self, value: Value, parity: int) -> tuple[Buffer, Buffer | None]:
        """Returns the buffer that holds a value, and the index that gathers its rows, if any."""
        match value:
            case ops.Constant():
                return self._weights.vector(value.weight, value.float32), None
            case ops.Lookup():
                is_source = value.rows == Rows.SOURCE
                ids = self._search.source_ids if is_source else self._hypotheses.token
                return self._weights.table(value.inputs[0]), ids
            case ops.State():
                return self._locate(value.following, 1 - parity)[0], self._hypotheses.parent
            case ops.Slice():
                buffer, index = self._locate(value.inputs[0], parity)
                return buffer[..., value.start : value.stop], index
            case ops.Norm():
                return self._locate(value.inputs[0], parity)
        return self._buffers[parity][value], None
