"""Writes a graph as text: one line for each kernel, in the order in which they run."""

import collections

from pys2s.graph import generic_ops, ops
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Rows, Value

_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
}


class Printer:
    """Whatever a kernel does as it reads its inputs is written inside its line.

    So `x[parent]`, `x[token]` and `x[:, 0:8]` cost no kernel of their own, and nor does a `+`
    between the brackets of another op.
    """

    def __init__(self, graph: Graph) -> None:
        self._schedule = graph.schedule()
        self._names: dict[Value, str] = {}
        uses: collections.Counter[str] = collections.Counter()
        for op in self._schedule.once_a_batch + self._schedule.every_step:
            if not isinstance(op, ops.State):
                name = op.name or getattr(op, "function", type(op).__name__.lower())
                uses[name] += 1
                self._names[op] = name if uses[name] == 1 else f"{name}_{uses[name]}"

    def text(self) -> str:
        schedule = self._schedule
        sections = {
            "once a batch": schedule.once_a_batch,
            "every step": [*schedule.before_output, *schedule.outputs],
            "every step, for the hypotheses that were extended": schedule.after_pruning,
        }
        lines = []
        for title, section in sections.items():
            if section:
                lines += [f"{title}:", *(f"  {self.line(op)}" for op in section)]
        return "\n".join(lines)

    def line(self, op: Value) -> str:
        """Returns what the op computes, after its name, its rows and its width."""
        if isinstance(op, ops.State):
            return f"{self._read(op.following)} starts as {self._read(op.start)}"
        return f"{self._names[op]}: {op.rows.name.lower()} x {op.width} = {self._call(op)}"

    def title(self, op: Value) -> str:
        """Returns a short label for the op, such as a profile has room for."""
        if isinstance(op, ops.State):
            return f"start of {self._read(op.following)}"
        return f"{self._names[op]}: {op.rows.name.lower()} x {op.width}"

    def _call(self, op: Value) -> str:
        inputs = [self._read(x) for x in op.inputs]
        match op:
            case ops.Add():
                return " + ".join(inputs)
            case ops.Linear():
                return f"linear({inputs[0]}, {op.weight.name})"
            case ops.Activation():
                return " * ".join([f"{op.function}({inputs[0]})", *inputs[1:]])
            case ops.LayerNorm():
                return f"{'layer' if op.centres else 'rms'}_norm({inputs[0]}, {op.gain.name})"
            case ops.AddPositions():
                return f"{op.scale:.3g} * {inputs[0]} + {op.table.name}[position]"
            case ops.KeyValues():
                return f"store({', '.join(inputs)})"
            case ops.CrossAttention():
                return f"cross_attention({', '.join(inputs)})"
            case ops.SelfAttention():
                bias = [op.bias.name] if op.bias else []
                return f"self_attention({', '.join(inputs + bias)})"
            case ops.Norm():
                return f"norm({inputs[0]}, {op.gain.name})"
            case ops.Cell():
                return f"{op.cell}({', '.join(inputs)})"
            case ops.Scan():
                weights = " | ".join(weight.name for weight in op.hidden_weights)
                return f"{op.cell}_scan({inputs[0]}, {weights})"
            case ops.Attention():
                text = f"{op.score}_attention({', '.join(inputs[:3])})"
                if not isinstance(op.inputs[3], ops.Zeros):
                    text += f" + {inputs[3]}"
                return text if op.activation == "none" else f"{op.activation}({text})"
            case generic_ops.Expression():
                text = _formula_text(op.formula, inputs)
                return (
                    text
                    if op.reduction == "none"
                    else f"{op.reduction} over {op.shape[-1]} of {text}"
                )
            case generic_ops.Indexing():
                return f"{op.kind}({', '.join(inputs)})"
            case generic_ops.RepeatedLinear():
                return f"linear({op.repeats} parts of {inputs[0]}, {op.weight.name})"
            case generic_ops.Scores():
                return f"beam_search({inputs[0]})"
            case ops.Output():
                return f"beam_search(linear({inputs[0]}, {op.weight.name}) + {op.bias.name})"
        return f"{type(op).__name__.lower()}({', '.join(inputs)})"

    def _read(self, value: Value) -> str:
        """Returns how a kernel refers to one of its inputs."""
        if value in self._names:
            return self._names[value]
        match value:
            case ops.Zeros():
                return "0"
            case ops.Constant() | ops.Embedding():
                return value.weight.name
            case ops.Input():
                return f"given_{value.role}"
            case ops.SideOutput():
                return f"{self._read(value.inputs[0])}.{value.role}"
            case ops.Slice():
                return f"{self._read(value.inputs[0])}[:, {value.start}:{value.stop}]"
            case ops.State():
                return f"{self._read(value.following)}[parent]"
            case ops.Lookup():
                table = value.inputs[0]
                text = self._read(table)
                if not isinstance(table, ops.Embedding):
                    text = f"table({text})"
                return f"{text}[{'source' if value.rows == Rows.SOURCE else 'token'}]"
        return self._call(value)


def _formula_text(formula: generic_ops.Formula, operands: list[str]) -> str:
    function, *inputs = formula
    if function == "operand":
        return operands[inputs[0]]
    if function == "constant":
        return f"{inputs[0]:.3g}"
    texts = [_formula_text(x, operands) for x in inputs]
    if function in _OPERATORS:
        return f"({texts[0]} {_OPERATORS[function]} {texts[1]})"
    return f"{function}({', '.join(texts)})"
