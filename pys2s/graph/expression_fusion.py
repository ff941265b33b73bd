"""The pass that joins a traced step's element-wise ops, so that few kernels run."""

from pys2s.graph import ops
from pys2s.graph.generic_ops import Access, Expression, Formula
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Value


def fuse_expressions(graph: Graph) -> None:
    """An expression computes those of its operands that nothing else reads, where it reads them.

    An operand stays apart if it has fewer rows or points, since it is then computed less often.
    """
    readers = {value: set(consumers) for value, consumers in graph.consumers().items()}
    for op in graph.values():
        if not isinstance(op, Expression):
            continue
        for operand in dict.fromkeys(op.inputs):
            if (
                readers[operand] == {op}
                and operand.rows == op.rows
                and (fused := _inlined(op, operand))
            ):
                op.inputs, op.accesses, op.formula = fused.inputs, fused.accesses, fused.formula
                op.max_terms = fused.max_terms


def _inlined(op: Expression, operand: Value) -> Expression | None:
    """Returns the op with an operand's formula in its own, or None if they should stay apart."""
    inner = _as_expression(operand)
    if inner is None:
        return None
    slots: dict[tuple[Value, Access], Formula] = {}

    def slot(value: Value, access: Access) -> Formula:
        return slots.setdefault((value, access), ("operand", len(slots)))

    replacements = []
    computed = 0
    for value, access in zip(op.inputs, op.accesses, strict=True):
        if value is not operand:
            replacements.append(slot(value, access))
            continue
        points = access.columns(op.shape)
        computed += points.size
        accesses = [
            Access.fit(each.columns(inner.shape).ravel()[points]) for each in inner.accesses
        ]
        if computed > inner.width or None in accesses:
            return None
        replacements.append(
            _substituted(inner.formula, list(map(slot, inner.inputs, filter(None, accesses))))
        )
    formula = _substituted(op.formula, replacements)
    fused = Expression(
        [x for x, _ in slots], [a for _, a in slots], formula, op.shape, op.reduction
    )
    return fused if fused.fits_the_kernel() else None


def _as_expression(value: Value) -> Expression | None:
    """Returns an element-wise op as an expression, and None for any other op."""
    if isinstance(value, ops.Add):
        formula: Formula = ("operand", 0)
        for i in range(1, len(value.inputs)):
            formula = ("add", formula, ("operand", i))
        return Expression(
            value.inputs, [Access(0, (1,))] * len(value.inputs), formula, (value.width,)
        )
    return value if isinstance(value, Expression) and value.reduction == "none" else None


def _substituted(formula: Formula, operands: list[Formula]) -> Formula:
    function, *inputs = formula
    if function == "operand":
        return operands[inputs[0]]
    if function == "constant":
        return formula
    return (function, *(_substituted(x, operands) for x in inputs))
