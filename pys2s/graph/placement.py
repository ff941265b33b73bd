"""The passes that move each matmul to where it has the fewest rows."""

import collections
import copy
from collections.abc import Hashable

from pys2s.graph import ops
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Rows, Value
from pys2s.graph.weights import Weight

# The graph may not depend on the batch, or a sentence's result would. So costs are judged on these.
_TYPICAL_SOURCE_LENGTH = 25
_TYPICAL_BEAM_SIZE = 5


def split_linear_of_concat(graph: Graph) -> None:
    """linear(concat(a, b)) becomes linear(a) + linear(b), so that each part can move on its own.

    Outside the decoder step there is nowhere better to move to, and one matmul is faster.
    """

    def rule(op: Value) -> Value | None:
        if not isinstance(op, ops.Linear) or op.rows != Rows.HYPOTHESIS:
            return None
        (x,) = op.inputs
        if not isinstance(x, ops.Concat) or len(x.inputs) > ops.MAX_TERMS:
            return None
        return ops.Add(ops.linear_by_part(x.inputs, op.weight))

    graph.rewrite(rule)


def compute_state_products_once(graph: Graph) -> None:
    """linear(state) becomes a state of its own, whose value was computed at the step before.

    Hypotheses with one parent then share one product. A norm of that product moves with it.
    """
    states: dict[Hashable, ops.State] = {}

    def applied_to(op: Value, x: Value) -> Value:
        moved = copy.copy(op)
        moved.inputs = [x]
        moved.rows = x.rows
        return moved

    def rule(op: Value) -> Value | None:
        if not isinstance(op, ops.Linear | ops.Norm) or not isinstance(op.inputs[0], ops.State):
            return None
        old = op.inputs[0]
        key = (old, op.weight.name) if isinstance(op, ops.Linear) else op
        if key not in states:
            states[key] = ops.State(applied_to(op, old.start))
            states[key].update(applied_to(op, old.following))
        return states[key]

    graph.rewrite(rule)


def fold_constants(graph: Graph) -> None:
    """A linear or a norm of zeros becomes zeros, and a sum of sums becomes one sum."""
    consumers = graph.consumers()

    def is_part_of(total: Value, term: Value) -> bool:
        # A sum with fewer rows, or with other consumers, is better computed once.
        return isinstance(term, ops.Add) and term.rows == total.rows and len(consumers[term]) == 1

    def rule(op: Value) -> Value | None:
        if isinstance(op, ops.Linear | ops.Norm) and isinstance(op.inputs[0], ops.Zeros):
            return ops.Zeros(op.width)
        if isinstance(op, ops.Add):
            terms = []
            for term in op.inputs:
                terms += term.inputs if is_part_of(op, term) else [term]
            if len(terms) <= ops.MAX_TERMS:
                op.inputs = terms
        return None

    graph.rewrite(rule)


def make_token_tables(graph: Graph, largest_table: int) -> None:
    """linear(lookup(embedding)) + bias becomes a lookup in a table that is computed at load.

    A source token is read only once, so a table for those would not repay its memory.
    """

    def move_linear(op: Value) -> Value | None:
        if not isinstance(op, ops.Linear) or op.rows != Rows.HYPOTHESIS:
            return None
        table = _table_of(op.inputs[0])
        if not isinstance(table, ops.Embedding) or table.weight.length * op.width > largest_table:
            return None
        return ops.Lookup(ops.Linear(table, op.weight), op.rows)

    def move_bias(op: Value) -> Value | None:
        if not isinstance(op, ops.Add) or not isinstance(op.inputs[-1], ops.Constant):
            return None
        *terms, bias = op.inputs
        for i, term in enumerate(terms):
            if isinstance(table := _table_of(term), ops.Linear):
                terms[i] = ops.Lookup(ops.Add([table, bias]), term.rows)
                return ops.Add(terms) if len(terms) > 1 else terms[0]
        return None

    graph.rewrite(move_linear)
    graph.rewrite(move_bias)


def _table_of(value: Value) -> Value | None:
    return value.inputs[0] if isinstance(value, ops.Lookup) else None


def push_linear_through_attention(graph: Graph) -> None:
    """linear(attention(values)) becomes attention(linear(values)), where that is cheaper.

    Attention takes a weighted sum of the values, so the two are equal. The matmul then runs once a
    batch, and not at every step.
    """
    replacements: dict[Value, Value] = {}
    for attention, consumers in graph.consumers().items():
        linears = [op for op in consumers if isinstance(op, ops.Linear)]
        if not isinstance(attention, ops.Attention) or not linears:
            continue
        query, keys, values, _ = attention.inputs
        parts: list[Value] = [ops.Linear(values, Weight.stack([op.weight for op in linears]))]
        replaced: list[Value] = list(linears)
        if len(consumers) > len(linears):
            # Other ops need the context itself, so the plain values go along.
            parts.append(values)
            replaced.append(attention)
        new_values = ops.concat(parts)
        if not _pushing_is_cheaper(values.width, parts[0].width, new_values.width):
            continue
        pushed = copy.copy(attention)
        pushed.inputs = [query, keys, new_values, ops.Zeros(new_values.width)]
        pushed.width = new_values.width
        replacements.update(
            zip(replaced, ops.split(pushed, [op.width for op in replaced]), strict=True)
        )
    graph.replace(replacements)


def _pushing_is_cheaper(old_width: int, outputs: int, new_width: int) -> bool:
    """Compares the multiply-adds for one hypothesis, with as many steps as source positions."""
    matmul = old_width * outputs
    before = matmul + _TYPICAL_SOURCE_LENGTH * old_width
    after = matmul / _TYPICAL_BEAM_SIZE + _TYPICAL_SOURCE_LENGTH * new_width
    return after < before


def delay_until_pruning(graph: Graph) -> None:
    """A linear that only the next step reads waits until the beam is pruned, as does its norm.

    It then skips the hypotheses that were not extended, which are about half of them.
    """
    consumers = graph.consumers()
    repeats = collections.Counter(
        (op.inputs[0], op.weight.name) for op in consumers if isinstance(op, ops.Linear)
    )
    for op in reversed(graph.values()):
        if not isinstance(op, ops.Linear | ops.Norm) or op.rows != Rows.HYPOTHESIS:
            continue
        # Equal linears are merged. A second state then takes a copy, which is made before pruning.
        if isinstance(op, ops.Linear) and repeats[op.inputs[0], op.weight.name] > 1:
            continue
        if len(consumers[op]) == 1 and not ops.is_gathered(op.inputs[0]):
            (consumer,) = consumers[op]
            is_delayed_norm = isinstance(consumer, ops.Norm) and consumer.after_pruning
            op.after_pruning = isinstance(consumer, ops.State) or is_delayed_norm
