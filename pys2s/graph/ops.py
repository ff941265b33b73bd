"""The ops that a graph is made of. An op and the value that it computes are one object."""

import enum
from collections.abc import Sequence

from pys2s.graph.weights import PositionTable, Weight

# The most terms that a kernel can add up as it reads them: kMaxTerms in csrc/common/matrix.h.
MAX_TERMS = 4


class Rows(enum.IntEnum):
    """What a value has one row for. This also decides when the value is computed."""

    CONSTANT = 0  # one row, which serves all; known at load
    TOKEN = 1  # each entry of a vocabulary; computed at load
    SENTENCE = 2  # computed once a batch
    SOURCE = 3  # each source position; computed once a batch
    HYPOTHESIS = 4  # each live hypothesis; computed at every step


class Value:
    """A matrix that is `width` wide. Unless an op says otherwise, its rows follow its inputs'."""

    # For each input, how many terms the op's kernel can gather and add up as it reads them. At 0,
    # the input must be a plain matrix in a buffer.
    max_terms: tuple[int, ...] = ()
    # Whether it is float32 even on a device that computes in half precision.
    float32 = False
    # Whether it is computed after the beam is pruned, for the hypotheses that were extended.
    after_pruning = False

    def __init__(self, inputs: Sequence["Value"], width: int, rows: Rows | None = None) -> None:
        self.inputs = list(inputs)
        self.width = width
        if rows is None:
            rows = max((value.rows for value in inputs), default=Rows.CONSTANT)
        self.rows: Rows = rows
        self.name = ""
        self.side_outputs: list[SideOutput] = []


class SideOutput(Value):
    """A further result of an op, such as the c of an LSTM cell."""

    max_terms = (0,)

    def __init__(self, op: Value, role: str, width: int, rows: Rows, float32: bool = False) -> None:
        super().__init__([op], width, rows)
        self.role = role
        self.float32 = float32
        op.side_outputs.append(self)


class Zeros(Value):
    def __init__(self, width: int) -> None:
        super().__init__([], width)


class Constant(Value):
    """A vector of the model, such as a bias."""

    def __init__(self, weight: Weight) -> None:
        super().__init__([], weight.length)
        self.weight = weight


class Embedding(Value):
    """A matrix of the model with a row for each token."""

    def __init__(self, weight: Weight) -> None:
        super().__init__([], weight.parts[0].shape[1], Rows.TOKEN)
        self.weight = weight


class Input(Value):
    """What the caller gives: its encoder's `memory`, a start `state`, or a traced step's input."""

    def __init__(self, role: str, width: int, rows: Rows) -> None:
        super().__init__([], width, rows)
        self.role = role


class Lookup(Value):
    """The table's row for each source token, or for each hypothesis's last token."""

    max_terms = (MAX_TERMS,)

    def __init__(self, table: Value, rows: Rows) -> None:
        super().__init__([table], table.width, rows)


class State(Value):
    """What `following` was at the step before, for this hypothesis's parent. At first, `start`.

    A model makes the state, computes with it, and then says what follows with `update`.
    """

    max_terms = (MAX_TERMS, 0)

    def __init__(self, start: Value) -> None:
        super().__init__([start], start.width, Rows.HYPOTHESIS)

    def update(self, following: Value) -> None:
        self.inputs[1:] = [following]

    @property
    def start(self) -> Value:
        return self.inputs[0]

    @property
    def following(self) -> Value:
        return self.inputs[1]


class Linear(Value):
    """x @ weight.T. A bias is added by an `Add`."""

    max_terms = (1,)

    def __init__(self, x: Value, weight: Weight) -> None:
        super().__init__([x], weight.length)
        self.weight = weight


class Concat(Value):
    """Its inputs side by side."""

    def __init__(self, parts: Sequence[Value]) -> None:
        super().__init__(parts, sum(part.width for part in parts))
        self.max_terms = (MAX_TERMS,) * len(parts)


class Slice(Value):
    """The columns of x from `start` up to `stop`. They are read where they are."""

    max_terms = (1,)

    def __init__(self, x: Value, start: int, stop: int) -> None:
        super().__init__([x], stop - start)
        self.start = start
        self.stop = stop


class Add(Value):
    """The sum of its terms. If it is `fused`, its consumer's kernel does the adding."""

    max_terms = (1,) * MAX_TERMS
    fused = False

    def __init__(self, terms: Sequence[Value]) -> None:
        super().__init__(terms, terms[0].width)


class Copy(Value):
    """x as a plain matrix in a buffer of its own. Only passes make these."""

    max_terms = (MAX_TERMS,)

    def __init__(self, x: Value, rows: Rows) -> None:
        super().__init__([x], x.width, rows)


class Activation(Value):
    """function(x), times the gate if there is one.

    The function is `tanh`, `relu`, `gelu`, `gelu_tanh`, `silu`, or `maxout`, which keeps the larger
    of each two neighbouring columns.
    """

    max_terms = (MAX_TERMS, 1)

    def __init__(self, function: str, x: Value, gate: Value | None = None) -> None:
        super().__init__(
            [x, gate] if gate else [x], x.width // 2 if function == "maxout" else x.width
        )
        self.function = function


class Norm(Value):
    """Layer normalisation with a gain and no bias, over each of `groups` equal parts of a row.

    Its kernel writes over its input.
    """

    max_terms = (0,)

    def __init__(self, x: Value, gain: Weight, groups: int = 1) -> None:
        super().__init__([x], x.width)
        self.gain = gain
        self.groups = groups


class LayerNorm(Value):
    """A Transformer's layer normalisation, or RMS normalisation unless it `centres` the row.

    A pass may give it side outputs in float32: its input, the `sum`, and its `unrounded` result.
    """

    max_terms = (MAX_TERMS,)

    def __init__(
        self, x: Value, gain: Weight, bias: Weight | None, epsilon: float, centres: bool
    ) -> None:
        super().__init__([x], x.width)
        self.gain = gain
        self.bias = bias
        self.epsilon = epsilon
        self.centres = centres


class AddPositions(Value):
    """scale * tokens + the table's row for each token's place in its sequence.

    The token `unplaced_id` gets no position.
    """

    max_terms = (1,)

    def __init__(
        self, tokens: Lookup, scale: float, table: PositionTable, unplaced_id: int | None
    ) -> None:
        super().__init__([tokens], tokens.width)
        self.scale = scale
        self.table = table
        self.unplaced_id = unplaced_id


class Cell(Value):
    """The new h of a `gru` or an `lstm`, from the gates' input and hidden halves, biases included.

    `previous` is the old h of a GRU, or the old c of an LSTM.
    """

    max_terms = (MAX_TERMS, 2, 1)

    def __init__(self, cell: str, input_gates: Value, hidden_gates: Value, previous: Value) -> None:
        super().__init__([input_gates, hidden_gates, previous], previous.width)
        self.cell = cell
        self.c: SideOutput | None = None
        if cell == "lstm":
            self.c = SideOutput(self, "c", self.width, self.rows, float32=True)


class Scan(Value):
    """The outputs of a `gru` or `lstm` layer that runs along each sentence.

    `hidden_weights` has a matrix for each direction. Everything else has the directions side by
    side. With a `hidden_gain`, the products of the state are layer-normalised.
    """

    max_terms = (0,)

    def __init__(
        self,
        cell: str,
        input_gates: Value,
        input_bias: Weight,
        hidden_weights: Sequence[Weight],
        hidden_bias: Weight,
        hidden_gain: Weight | None,
    ) -> None:
        hidden_size = hidden_weights[0].parts[0].shape[1]
        super().__init__([input_gates], hidden_size * len(hidden_weights))
        self.cell = cell
        self.input_bias = input_bias
        self.hidden_weights = hidden_weights
        self.hidden_bias = hidden_bias
        self.hidden_gain = hidden_gain
        self.hidden_gates = SideOutput(self, "hidden_gates", input_gates.width, Rows.SENTENCE)
        self.last_h = SideOutput(self, "last_h", self.width, Rows.SENTENCE)
        self.last_c: SideOutput | None = None
        if cell == "lstm":
            self.last_c = SideOutput(self, "last_c", self.width, Rows.SENTENCE, float32=True)


class Mean(Value):
    """The mean of x over each sentence's source positions."""

    max_terms = (0,)

    def __init__(self, x: Value) -> None:
        super().__init__([x], x.width, Rows.SENTENCE)


class Attention(Value):
    """activation(addend + softmax(score(query, keys)) @ values), over one sentence's positions.

    The `dot` score is query · key, and the `additive` one is energy · tanh(query + key). A model
    leaves the addend and the activation to the pass that fuses them in.
    """

    max_terms = (2, 0, 0, MAX_TERMS)
    activation = "none"
    # Whether these are the attention weights that results and the coverage penalty use.
    is_reported = False

    def __init__(
        self, score: str, query: Value, keys: Value, values: Value, energy: Weight | None = None
    ) -> None:
        super().__init__([query, keys, values, Zeros(values.width)], values.width)
        self.score = score
        self.energy = energy


class KeyValues(Value):
    """The keys and values of the source, for every step's cross-attention.

    Its kernel keeps them in its own form, so it has no columns.
    """

    max_terms = (MAX_TERMS, MAX_TERMS)

    def __init__(self, keys: Value, values: Value, heads: int) -> None:
        super().__init__([keys, values], 0)
        self.heads = heads
        self.head_size = keys.width // heads


class CrossAttention(Value):
    """softmax(scale * query · keys) @ values for each head, over the sentence's source.

    A pass may replace its `KeyValues` with two inputs: the keys and the values themselves.
    """

    max_terms = (MAX_TERMS, 0, 0)
    # Whether the mean of its heads' weights is what results and the coverage penalty use.
    is_reported = False

    def __init__(self, query: Value, source: KeyValues, scale: float) -> None:
        super().__init__([query, source], query.width)
        self.heads = source.heads
        self.head_size = source.head_size
        self.scale = scale


class SelfAttention(Value):
    """softmax(scale * query · keys + bias) @ values for each head.

    A source position attends to its whole sentence, and a hypothesis to its own tokens so far,
    which the kernel caches. The bias has a row for each head, and a column for each distance from
    the query to the key, with 0 in the middle.
    """

    max_terms = (MAX_TERMS,) * 3

    def __init__(
        self,
        query: Value,
        keys: Value,
        values: Value,
        heads: int,
        scale: float,
        bias: PositionTable | None,
    ) -> None:
        super().__init__([query, keys, values], query.width)
        self.heads = heads
        self.head_size = query.width // heads
        self.scale = scale
        self.bias = bias


class Output(Value):
    """The logits of the next token: features @ weight.T + bias. The beam search consumes them.

    A traced step's attention weights are a second input, if the options need them.
    """

    max_terms = (0, 0)

    def __init__(self, features: Value, weight: Weight, bias: Weight) -> None:
        super().__init__([features], bias.length)
        self.weight = weight
        self.bias = bias


def concat(parts: Sequence[Value]) -> Value:
    """Returns the parts side by side. A single part needs no op."""
    return Concat(parts) if len(parts) > 1 else parts[0]


def split(x: Value, widths: Sequence[int]) -> list[Value]:
    """Cuts x into consecutive slices. A single one needs no op."""
    if len(widths) == 1:
        return [x]
    slices: list[Value] = []
    start = 0
    for width in widths:
        slices.append(Slice(x, start, start + width))
        start += width
    return slices


def linear_by_part(parts: Sequence[Value], weight: Weight) -> list[Value]:
    """Multiplies each part by its own columns of the weight. The sum is the whole product."""
    if len(parts) == 1:
        return [Linear(parts[0], weight)]
    products: list[Value] = []
    start = 0
    for part in parts:
        products.append(Linear(part, weight.columns(start, start + part.width)))
        start += part.width
    return products


def is_gathered(value: Value) -> bool:
    """Whether the value's rows are picked from another matrix, by token or by parent."""
    if isinstance(value, Slice):
        return is_gathered(value.inputs[0])
    return isinstance(value, Lookup | State)
