"""Estimates how much more than usual a model magnifies rounding errors.

A matrix multiplies independent errors in its input by the norm of its rows. So a few very large
weights make the errors of the matmuls before them count for more, and in a recurrent model nearly
every matmul comes before every other.
"""

import math
from collections.abc import Iterator

import numpy as np

from pys2s.graph import ops
from pys2s.graph.generic_ops import RepeatedLinear, Scores
from pys2s.graph.graph import Graph
from pys2s.graph.weights import Weight

# What counts as usual. The first three are above those of the trained models that were measured.
_USUAL_LARGEST_NORM = 8.0
_USUAL_TYPICAL_NORM = 5.0
_USUAL_TYPICAL_RECURRENT_NORM = 3.0
_USUAL_LARGEST_GAIN = 4.0
# An error goes through the same matrices at each step, so an excess counts more than once. A
# recurrent matrix that is too large as a whole makes errors grow exponentially.
_POWER, _RECURRENT_POWER = 3, 16
# Beyond this, nothing is multiplied in int16 anyway.
_LARGEST_MAGNIFICATION = 1e6


def error_magnification(graph: Graph) -> float:
    """Returns 1 for a model with usual weights, and more for one with larger ones.

    The graph must be as the model describes it, before any pass. The models of an ensemble do not
    feed each other, so the worst of them counts.
    """
    return max(_of_model(Graph([output]).values()) for output in graph.outputs)


def _of_model(values: list[ops.Value]) -> float:
    # A Transformer has no loop for errors to grow in, and its norms undo the size of its weights.
    if any(isinstance(op, ops.SelfAttention) for op in values):
        return 1.0
    recurrent = {_hidden_product(op) for op in values if isinstance(op, ops.Cell)}
    factors = [factor for op in values for factor in _factors(op, op in recurrent)]
    return min(math.prod(factors), _LARGEST_MAGNIFICATION)


def _hidden_product(cell: ops.Cell) -> ops.Value:
    """Returns the linear that a cell's hidden gates come from."""
    value = cell.inputs[1]
    while isinstance(value, ops.Add | ops.Norm):
        value = value.inputs[0]
    return value


def _factors(op: ops.Value, is_recurrent: bool) -> Iterator[float]:
    """Yields the magnification that is due to each of the op's weights."""
    match op:
        # A matrix that multiplies embeddings has exact inputs, and so no error to magnify.
        case ops.Linear() if not isinstance(op.inputs[0], ops.Lookup):
            yield _of_matrix(op.weight, is_recurrent)
        case RepeatedLinear() | ops.Output() if not isinstance(op, Scores):
            yield _of_matrix(op.weight, is_recurrent=False)
        case ops.Attention() if op.energy:
            yield _excess(_row_norms(op.energy)[0], _USUAL_LARGEST_NORM) ** _POWER
        case ops.Norm():
            yield _of_gain(op.gain)
        case ops.Scan():
            yield from (_of_matrix(weight, is_recurrent=True) for weight in op.hidden_weights)
            if op.hidden_gain:
                yield _of_gain(op.hidden_gain)


def _of_matrix(weight: Weight, is_recurrent: bool) -> float:
    largest, typical = _row_norms(weight)
    if weight.normalized and typical > 0:
        # The norm undoes the matrix's own scale, and leaves rows about as large as usual ones.
        largest, typical = largest / typical * _USUAL_TYPICAL_RECURRENT_NORM, 0
    factor = max(_excess(largest, _USUAL_LARGEST_NORM), _excess(typical, _USUAL_TYPICAL_NORM))
    if is_recurrent:
        return factor**_POWER * _excess(typical, _USUAL_TYPICAL_RECURRENT_NORM) ** _RECURRENT_POWER
    return factor**_POWER


def _of_gain(gain: Weight) -> float:
    return _excess(float(abs(gain.array()).max()), _USUAL_LARGEST_GAIN) ** _POWER


def _excess(size: float, usual: float) -> float:
    return min(max(1.0, size / usual), _LARGEST_MAGNIFICATION)


def _row_norms(weight: Weight) -> tuple[float, float]:
    """Returns the largest norm of a row, and the root mean square of the rows' norms."""
    parts = (np.atleast_2d(part).astype(np.float32, copy=False) for part in weight.parts)
    squares = np.concatenate([np.einsum("ij,ij->i", rows, rows) for rows in parts])
    return math.sqrt(squares.max()), math.sqrt(squares.mean())
