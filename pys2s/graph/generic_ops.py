"""The ops that only traced steps need. Each row of theirs holds a whole tensor, flattened."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pys2s.graph.ops import Output, Rows, Value
from pys2s.graph.weights import Weight

# These mirror csrc/common/generic_ops.h.
FUNCTIONS = (
    *("constant", "add", "subtract", "multiply", "divide", "maximum", "less", "less_equal"),
    *("equal", "where", "exp", "log", "sqrt", "tanh", "sigmoid", "gelu", "floor", "sin"),
)
LOOPS, MOST_OPERANDS, MOST_INSTRUCTIONS = 4, 8, 24
_VECTOR = 16

# ("operand", its number), ("constant", its value), or a function's name and its inputs' formulas.
Formula = tuple[Any, ...]


def computed_rows(inputs: Sequence[Value]) -> Rows:
    """Returns the rows of an op with these inputs. On constants alone, it runs once a batch."""
    return max(Rows.SENTENCE, *(x.rows for x in inputs))


class Access(NamedTuple):
    """Which column an operand has at each point: the offset plus each index times its stride."""

    offset: int
    strides: tuple[int, ...]

    @classmethod
    def fit(cls, columns: np.ndarray) -> "Access | None":
        """Returns the access that gives this array of columns, or None if there is none."""
        offset = int(columns.flat[0])
        corners = np.eye(columns.ndim, dtype=int) * (np.array(columns.shape) > 1)
        access = cls(offset, tuple(int(columns[tuple(each)]) - offset for each in corners))
        return access if (access.columns(columns.shape) == columns).all() else None

    def columns(self, shape: Sequence[int]) -> np.ndarray:
        columns = np.array(self.offset)
        for size, stride in zip(shape, self.strides, strict=True):
            columns = columns[..., None] + (
                np.arange(size) * stride if stride else np.zeros(1, int)
            )
        return np.broadcast_to(columns, shape)


class Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of the output, and then of each operand

    @property
    def is_reduced(self) -> bool:
        return self.size > 1 and not self.strides[0]


class Expression(Value):
    """A formula's value at each point of `shape`. A `sum` or `max` reduces the last axis."""

    def __init__(
        self,
        inputs: Sequence[Value],
        accesses: Sequence[Access],
        formula: Formula,
        shape: tuple[int, ...],
        reduction: str = "none",
    ) -> None:
        width = math.prod(shape if reduction == "none" else shape[:-1])
        super().__init__(inputs, width, computed_rows(inputs))
        self.max_terms = (1,) * len(inputs)
        self.accesses = list(accesses)
        self.formula = formula
        self.shape = shape
        self.reduction = reduction

    def fits_the_kernel(self) -> bool:
        return (
            len(self.inputs) <= MOST_OPERANDS
            and len(self.instructions()) <= MOST_INSTRUCTIONS
            and len(self.loops()) == LOOPS
        )

    def instructions(self) -> list[tuple[int, list[int], float]]:
        """Returns each step of the formula: its function's number, three registers, a constant."""
        registers = {("operand", i): i for i in range(len(self.inputs))}
        steps = []

        def register_of(formula: Formula) -> int:
            if formula not in registers:
                function, *inputs = formula
                if function == "constant":
                    steps.append((0, [0, 0, 0], inputs[0]))
                else:
                    read = list(map(register_of, inputs))
                    steps.append((FUNCTIONS.index(function), (read + read[:1] * 2)[:3], 0.0))
                registers[formula] = len(registers)
            return registers[formula]

        register_of(self.formula)
        return steps

    def loops(self) -> list[Loop]:
        """Returns at least four loops, the one best suited to vectors last."""
        kept = len(self.shape) - (self.reduction != "none")
        loops: list[Loop] = []
        for axis, size in enumerate(self.shape):
            out = math.prod(self.shape[axis + 1 : kept]) if axis < kept else 0
            loop = Loop(size, (out, *(access.strides[axis] for access in self.accesses)))
            if loops and loops[-1].strides == tuple(size * stride for stride in loop.strides):
                loops[-1] = Loop(loops[-1].size * size, loop.strides)
            elif size > 1:
                loops.append(loop)
        if loops:
            innermost = min(loops, key=_cost_as_innermost)
            loops.remove(innermost)
            loops = [*sorted(loops, key=lambda loop: (loop.is_reduced, loop.size)), innermost]
        return [Loop(1, (0,) * (1 + len(self.inputs)))] * (LOOPS - len(loops)) + loops


def _cost_as_innermost(loop: Loop) -> float:
    """Returns the relative time for each point: scattered columns and idle lanes both add to it."""
    scattered = sum(stride not in (0, 1) for stride in loop.strides)
    return (1 + 4 * scattered) * (-(-loop.size // _VECTOR) * _VECTOR + _VECTOR) / loop.size


class Indexing(Value):
    """Takes blocks of a table by index, or gives the table with updates `put` or `add`ed there.

    The table is [groups, entries, block], the indices are [groups, picks], and the updates are
    [groups, picks, block].
    """

    max_terms = (1, 1, 1)

    def __init__(self, kind: str, inputs: Sequence[Value], groups: int, block: int) -> None:
        table, indices, *_ = inputs
        super().__init__(
            inputs, indices.width * block if kind == "take" else table.width, computed_rows(inputs)
        )
        self.kind = kind
        self.groups = groups
        self.block = block


class RepeatedLinear(Value):
    """A linear of each of the equal parts of a row, such as its source positions."""

    max_terms = (0,)

    def __init__(self, x: Value, weight: Weight) -> None:
        self.repeats = x.width // weight.parts[0].shape[1]
        super().__init__([x], self.repeats * weight.length)
        self.weight = weight


class Scores(Output):
    """The next token's scores, where no linear layer gives them. They may need a log-softmax."""

    def __init__(self, scores: Value, normalize: bool) -> None:
        Value.__init__(self, [scores], scores.width)
        self.normalize = normalize
