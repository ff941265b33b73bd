"""The passes that fit a graph to the kernels, so that fewer and larger ones run."""

import collections
from collections.abc import Hashable

from pys2s.graph import ops
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Rows, Value
from pys2s.graph.weights import Weight


def merge_linears(graph: Graph) -> None:
    """The linears of one input become one matmul, which each of them is a slice of.

    A weight that the step uses also multiplies the start state, once a batch. That matmul takes the
    step's merged matrix whole, so that the weight is not packed a second time.

    The keys and values of different layers stay apart, since each layer's need a buffer only until
    they are stored.
    """
    consumers = graph.consumers()

    def store_of(value: Value) -> Value | None:
        consumer = consumers[value][0]
        if isinstance(consumer, ops.Add) and value.rows == Rows.SOURCE:
            consumer = consumers[consumer][0]
        return consumer if isinstance(consumer, ops.KeyValues) else None

    linears = [op for op in graph.values() if isinstance(op, ops.Linear) and op.rows > Rows.TOKEN]
    # The weights that end up in one matrix, for each input.
    groups: dict[Hashable, list[Weight]] = collections.defaultdict(list)
    group_of_weight: dict[str, Hashable] = {}
    for op in sorted(linears, key=lambda op: op.rows, reverse=True):
        if op.weight.name not in group_of_weight:
            group = (op.inputs[0], op.after_pruning, store_of(op))
            group_of_weight[op.weight.name] = group
            groups[group].append(op.weight)

    products: dict[tuple[Value, bool, str], dict[str, Value]] = {}
    replacements: dict[Value, Value] = {}
    for op in linears:
        weights = groups[group_of_weight[op.weight.name]]
        key = (op.inputs[0], op.after_pruning, weights[0].name)
        if key not in products:
            merged = ops.Linear(op.inputs[0], Weight.stack(weights))
            merged.after_pruning = op.after_pruning
            slices = ops.split(merged, [weight.length for weight in weights])
            products[key] = {
                weight.name: part for weight, part in zip(weights, slices, strict=True)
            }
        replacements[op] = products[key][op.weight.name]
    graph.replace(replacements)


def fuse_sums(graph: Graph) -> None:
    """A sum with one consumer is left to that op's kernel, if it can add so many terms."""
    for op, consumers in graph.consumers().items():
        if not isinstance(op, ops.Add) or op.rows <= Rows.TOKEN or len(consumers) != 1:
            continue
        (consumer,) = consumers
        room = consumer.max_terms[consumer.inputs.index(op)]
        # A sum with fewer rows than its consumer is better computed once. A state reads its start
        # only once.
        same_rows = op.rows == consumer.rows or isinstance(consumer, ops.State)
        op.fused = same_rows and len(op.inputs) <= room


def fuse_into_attention(graph: Graph) -> None:
    """tanh(attention + terms), or that sum alone, is computed by the attention's own kernel."""
    consumers = graph.consumers()

    def rule(op: Value) -> Value | None:
        if isinstance(op, ops.Activation) and op.function == "tanh":
            total, activation = op.inputs[0], "tanh"
            if not isinstance(total, ops.Add) or not total.fused:
                return None
        elif isinstance(op, ops.Add) and not op.fused:
            total, activation = op, "none"
        else:
            return None
        for term in total.inputs:
            if isinstance(term, ops.Attention) and consumers.get(term) == [total]:
                addend = ops.Add([other for other in total.inputs if other is not term])
                addend.fused = True
                term.inputs[3] = addend
                term.activation = activation
                term.name = op.name
                return term
        return None

    graph.rewrite(rule)


def insert_copies(graph: Graph, selects_rows: bool) -> None:
    """Copies an input to a buffer where its consumer's kernel cannot read it as it is.

    Everywhere else, kernels gather rows by token, by parent or by sentence as they read them.
    """
    consumers = graph.consumers()
    followed: set[Value] = set()
    for op in graph.values():
        for i, x in enumerate(op.inputs):
            can_gather = op.max_terms[i] > 0 and (selects_rows or not isinstance(op, ops.Linear))
            needs_copy = ops.is_gathered(x) and not can_gather
            if isinstance(op, ops.Norm):
                needs_copy |= not _can_be_overwritten(x, consumers)
            if isinstance(op, ops.State) and i == 1:
                # The state's start is written to this buffer too, for each hypothesis.
                needs_copy |= x.rows != Rows.HYPOTHESIS or x in followed
                followed.add(x)
            if needs_copy:
                op.inputs[i] = ops.Copy(x, op.rows)


def _can_be_overwritten(value: Value, consumers: dict[Value, list[Value]]) -> bool:
    """Whether only one op reads the value's columns."""
    if len(consumers[value]) > 1:
        return False
    if not isinstance(value, ops.Slice):
        return True
    others = [op for op in consumers[value.inputs[0]] if op is not value]
    return all(
        isinstance(op, ops.Slice) and (op.stop <= value.start or value.stop <= op.start)
        for op in others
    )
