"""Builds a graph from operations on arrays of references.

A reference is a number that stands for one column of one of the graph's values. An array of them
says where each element of a tensor is, so reshaping, slicing and joining tensors needs no op.
"""

import math
from collections.abc import Sequence

import numpy as np

from pys2s.engine.checksums import checksum
from pys2s.graph import ops
from pys2s.graph.generic_ops import (
    Access,
    Expression,
    Formula,
    Indexing,
    RepeatedLinear,
    computed_rows,
)
from pys2s.graph.ops import Rows, Value
from pys2s.graph.weights import Weight

References = np.ndarray

_FIRST: Formula = ("operand", 0)
_PRODUCT: Formula = ("multiply", _FIRST, ("operand", 1))
_MOST_PARTS = 8
# A matmul with so few inputs or outputs is quicker as a formula, and can be fused with others.
_NARROW = 2


class GraphBuilder:
    """Makes values, and keeps the references to their columns. No reference is 0."""

    def __init__(self) -> None:
        self.name = ""  # for the values that are made next
        self._values: list[Value] = []
        self._starts = [1]
        self._matrices: dict[bytes, Value] = {}
        self._token_tables: list[ops.Embedding] = []
        self._token_ids = ops.Embedding(Weight("", np.zeros((1, 1), np.float32)))
        self.token = self.add(ops.Lookup(self._token_ids, Rows.HYPOTHESIS), ())
        # The one-hot vectors of the last token. Their product with a matrix is a lookup.
        self.one_hots: set[Value] = set()

    def add(self, value: Value, shape: Sequence[int]) -> References:
        """Returns references to a new value's columns, in this shape."""
        start = self._starts[-1]
        value.name = value.name or self.name
        self._values.append(value)
        self._starts.append(start + value.width)
        return np.arange(start, start + value.width).reshape(shape)

    def constant(self, array: np.ndarray) -> References:
        return self.add(ops.Constant(weight_of(array.ravel())), array.shape)

    def look_up(self, table: Weight) -> References:
        """Returns the table's row for the last token."""
        self._token_tables.append(ops.Embedding(table))
        return self.add(ops.Lookup(self._token_tables[-1], Rows.HYPOTHESIS), (-1,))

    def cover_tokens(self, count: int) -> None:
        """Gives every table a row for each of so many tokens. Those that it lacked are NaN."""
        self._token_ids.weight = Weight(
            f"ids[:{count}]", np.arange(count, dtype=np.float32)[:, None]
        )
        for embedding in self._token_tables:
            if (missing := count - embedding.weight.length) > 0:
                padded = np.pad(
                    embedding.weight.array(), ((0, missing), (0, 0)), constant_values=np.nan
                )
                embedding.weight = Weight(f"{embedding.weight.name}[:{count}]", padded)

    def compute(
        self, formula: Formula, operands: Sequence[References], reduction: str = "none"
    ) -> References:
        """Returns a formula's values. Operands are broadcast; a reduction takes the last axis."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        result_shape = shape if reduction == "none" else shape[:-1]
        located = [self._strided(operand, shape) for operand in operands]
        op = Expression([x for x, _ in located], [a for _, a in located], formula, shape, reduction)
        if not op.fits_the_kernel():
            # It has too many axes, so each operand is copied to the whole shape, and flattened.
            flat = (-1,) if reduction == "none" else (-1, shape[-1])
            copies = [self._copy(np.broadcast_to(each, shape)).reshape(flat) for each in operands]
            return self.compute(formula, copies, reduction).reshape(result_shape)
        return self.add(op, result_shape)

    def linear(self, x: References, weight: Weight, bias: References | None) -> References:
        """Returns x @ weight.T + bias. Each part of a concatenated x is multiplied on its own."""
        rows = x.reshape(-1, x.shape[-1])
        owners = self._owners(rows)
        cuts = np.flatnonzero(np.diff(owners[0])) + 1
        if (
            len(cuts) >= _MOST_PARTS
            or (owners != owners[0]).any()
            or self._has_constants(owners[0])
        ):
            cuts = cuts[:0]
        starts, ends = [0, *cuts.tolist()], [*cuts.tolist(), rows.shape[1]]
        terms = [
            self._product(rows[:, start:end], weight.columns(start, end) if len(cuts) else weight)
            for start, end in zip(starts, ends, strict=True)
        ]
        total = self._sum(terms if bias is None else [*terms, bias.reshape(1, -1)])
        return np.broadcast_to(total, (len(rows), weight.length)).reshape(*x.shape[:-1], -1)

    def index(
        self, kind: str, table: References, indices: References, *updates: References
    ) -> References:
        """Returns an `Indexing`'s result. The arguments have the shapes that it describes."""
        groups, _, block = table.shape
        inputs = [self.matrix(each) for each in (table, indices, *updates)]
        return self.add(Indexing(kind, inputs, groups, block), (groups, -1, block))

    def matrix(self, references: References) -> Value:
        """Returns a value whose columns are these elements, in order."""
        flat = references.ravel()
        if (key := flat.tobytes()) not in self._matrices:
            owners = self._owners(flat)
            cuts = np.flatnonzero((np.diff(flat) != 1) | (np.diff(owners) != 0)) + 1
            if len(cuts) < _MOST_PARTS:
                value = _concat([self._slice(run[0], run[-1]) for run in np.split(flat, cuts)])
            else:
                value = self._gathered(flat)
            self._matrices[key] = value
        return self._matrices[key]

    def own_buffer(self, references: References, rows: Rows = Rows.SENTENCE) -> Value:
        """Returns the same as `matrix`, with at least `rows`, in a buffer that no pass moves."""
        value = self.matrix(references)
        stays = (
            Expression
            | Indexing
            | RepeatedLinear
            | ops.Input
            | ops.Concat
            | ops.Cell
            | ops.SideOutput
        )
        return (
            value
            if isinstance(value, stays) and value.rows >= rows
            else ops.Copy(value, max(value.rows, rows))
        )

    def _product(self, rows: References, weight: Weight) -> References:
        """Returns rows @ weight.T. If all the rows are the same, it has only one."""
        if (rows == rows[0]).all():
            rows = rows[:1]
        if min(weight.length, rows.shape[1]) <= _NARROW:
            return self.compute(_PRODUCT, [rows[:, None], self.constant(weight.array())], "sum")
        if len(rows) > 1:
            return self.add(RepeatedLinear(self.own_buffer(rows), weight), (len(rows), -1))
        x = self.matrix(rows)
        if x in self.one_hots:
            return self.look_up(Weight(f"{weight.name}.T", weight.array().T))[None]
        return self.add(ops.Linear(x, weight), (1, -1))

    def _sum(self, terms: list[References]) -> References:
        """Adds up matrices that have one row or all. What changes least often is added first."""
        single = [term for term in terms if len(term) == 1]
        while len(single) > 1:
            added = ops.Add([self.matrix(term) for term in single[: ops.MAX_TERMS]])
            single[: ops.MAX_TERMS] = [self.add(added, (1, -1))]
        terms = [*single, *(term for term in terms if len(term) > 1)]
        total, *others = sorted(
            terms, key=lambda term: self._values[self._owners(term.flat[0])].rows
        )
        for term in others:
            total = self.compute(("add", _FIRST, ("operand", 1)), [total, term])
        return total

    def _owners(self, references: References) -> np.ndarray:
        """Returns the index of each element's value."""
        return np.searchsorted(self._starts, references, "right") - 1

    def _has_constants(self, owners: np.ndarray) -> bool:
        return any(self._values[owner].rows == Rows.CONSTANT for owner in set(owners.tolist()))

    def _slice(self, first: int, last: int) -> Value:
        """Returns the columns of one value from the one reference to the other."""
        owner = int(self._owners(np.array(first)))
        value, start = self._values[owner], int(first) - self._starts[owner]
        stop = start + int(last - first) + 1
        return value if stop - start == value.width else ops.Slice(value, start, stop)

    def _locate(self, references: References) -> tuple[Value, np.ndarray]:
        """Returns one value that holds all the elements, and the column of each in it."""
        lowest, highest = self._owners(np.array([references.min(), references.max()]))
        if lowest == highest:
            return self._values[lowest], references - self._starts[lowest]
        owners = self._owners(references)
        parts, columns, width = [], references.copy(), 0
        # In the order in which they first come, so that a concatenation keeps its strides.
        for owner in dict.fromkeys(owners.ravel().tolist()):
            own = references[owners == owner]
            parts.append(self._slice(own.min(), own.max()))
            columns[owners == owner] += width - own.min()
            width += parts[-1].width
        return _concat(parts), columns

    def _strided(self, operand: References, shape: tuple[int, ...]) -> tuple[Value, Access]:
        """Returns a value from which a kernel can read an operand by strides."""
        operand = without_repeats(
            operand.reshape((1,) * (len(shape) - operand.ndim) + operand.shape)
        )
        value, columns = self._locate(operand)
        if access := Access.fit(columns):
            return value, access
        return self._strided(self._copy(operand), shape)

    def _copy(self, references: References) -> References:
        return self.add(self._gathered(references.ravel()), references.shape)

    def _gathered(self, flat: References) -> Value:
        """Returns a new value with these elements."""
        value, columns = self._locate(flat)
        shape = _strided_shape(columns)
        if access := Access.fit(columns.reshape(shape)):
            copy = Expression([value], [access], _FIRST, shape)
            if copy.fits_the_kernel():
                return copy
        return Indexing("take", [value, ops.Constant(weight_of(columns))], 1, 1)


def _concat(parts: list[Value]) -> Value:
    joined = ops.concat(parts)
    if len(parts) > 1:
        joined.rows = computed_rows(parts)
    return joined


def weight_of(array: np.ndarray) -> Weight:
    """Returns a copy of an array as a weight, which is named after its contents."""
    copy = np.array(array, np.float32, order="C")
    return Weight(f"constant{list(copy.shape)}#{checksum(copy):x}", copy)


def without_repeats(array: np.ndarray) -> np.ndarray:
    """Returns an array with a size of 1 along each axis on which its elements are all the same."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if array.shape[axis] > 1 and (not array.strides[axis] or (array == first).all()):
            array = first
    return array


def _strided_shape(columns: np.ndarray) -> tuple[int, ...]:
    """Returns the shape in which a flat array of columns may have one stride for each axis."""
    shape: list[int] = []
    while len(rest := columns[:: math.prod(shape)]) > 1:
        steps = np.diff(rest)
        size = int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else len(rest)
        shape.insert(0, len(rest) if len(rest) % size else size)
    return tuple(shape) or (1,)
