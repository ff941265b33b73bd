"""The passes that fit a Transformer to the GPU's kernels. They run after all the others."""

from pys2s.graph import ops
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Rows, Value


def read_source_in_place(graph: Graph) -> None:
    """Attention reads the source's keys and values from plain matrices, with no cache of its own.

    Each of them is read by many rows, so a bias is added beforehand.
    """
    for op in graph.values():
        if isinstance(op, ops.CrossAttention):
            op.inputs[1:] = op.inputs[1].inputs
        elif not (isinstance(op, ops.SelfAttention) and op.rows == Rows.SOURCE):
            continue
        for x in op.inputs[1:]:
            if isinstance(x, ops.Add):
                x.fused = False


def keep_residuals_in_float32(graph: Graph) -> None:
    """All that a norm adds up is float32, since T5's residual stream overflows float16.

    The norm's kernel also writes the residual stream for the next norm to read: its sum if norms
    come before the sublayers, and its result if they come after.
    """
    # For each value of the residual stream, its form in float32.
    widened: dict[Value, Value] = {}

    def widen(x: Value) -> Value:
        if x not in widened:
            if isinstance(x, ops.LayerNorm):
                widened[x] = ops.SideOutput(x, "unrounded", x.width, x.rows)
            elif isinstance(x, ops.Linear | ops.Constant):
                widened[x] = x  # Only this sum reads it.
            else:
                widened[x] = ops.Copy(x, x.rows)
            widened[x].float32 = True
        return widened[x]

    for norm in graph.values():
        if not isinstance(norm, ops.LayerNorm):
            continue
        (total,) = norm.inputs
        if not isinstance(total, ops.Add):
            norm.inputs = [widen(total)]
            continue
        total.inputs = [widen(term) for term in total.inputs]
        if not total.fused:
            total.fused = True
            widened[total] = ops.SideOutput(norm, "sum", norm.width, norm.rows, float32=True)
