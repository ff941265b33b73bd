"""Takes each weight's product at the point where it covers the fewest rows."""

import numpy as np

from pys2s.devices.backend import Buffer, Count, Op
from pys2s.engine.plan import Plan, Rows, Term, Weight, split_columns

Matrices = dict[str, Weight]


class Projection:
    """Several weight matrices applied to one input in a single product.

    `parts` holds each one's columns of the result; the `spare` columns after them are the caller's.
    """

    def __init__(
        self,
        plan: Plan,
        key: str,
        weights: dict[str, Weight],
        rows: int,
        spare: int = 0,
        groups: int = 1,
    ) -> None:
        self._plan, self._weights, self._groups = plan, weights, groups
        matrices = [weight.matrix for weight in weights.values()]
        widths = dict(zip(weights, map(len, matrices), strict=True))
        self._width = sum(widths.values())
        self.whole = plan.buffer(rows, self._width + spare)
        self.parts = split_columns(self.whole, widths | {"spare": spare})
        if weights:
            self._packed = plan.shared(key, lambda: plan.backend.pack(*matrices))

    def apply(self, count: Count, x: Buffer) -> list[Op]:
        if not self._width:
            return []
        ops = [self._plan.backend.linear(count, self.whole[:, : self._width], x, self._packed)]
        for name, weight in self._weights.items():
            ops += self._plan.normalize(count, self.parts[name], weight, self._groups)
        return ops


class StateProducts:
    """The products of a state: those that this step needs, and those that only its children do.

    The CPU leaves the second kind until the beam has been pruned. A GPU cannot skip rows, and
    takes both kinds in one launch.
    """

    def __init__(self, plan: Plan, key: str, now: Matrices, later: Matrices) -> None:
        self._merged = bool(now) and not plan.backend.selects_rows
        if self._merged:
            now, later = now | later, {}
        self._now = Projection(plan, f"{key}.now", now, plan.row_capacity)
        self._later = Projection(plan, f"{key}.later", later, plan.row_capacity)
        self.parts = self._now.parts | self._later.parts

    def now(self, rows: Rows, state: Buffer) -> list[Op]:
        return self._now.apply(rows.count, state)

    def later(self, children: Rows, state: Buffer) -> list[Op]:
        return self._later.apply(children.parents, state)

    def first(self, rows: Rows, start_state: Buffer) -> list[Op]:
        return (self._now if self._merged else self._later).apply(rows.count, start_state)


class TokenProducts:
    """Embedding times weights plus bias: looked up in a table, unless that would be too large."""

    def __init__(self, plan: Plan, key: str, weight: Weight, bias_name: str) -> None:
        self._plan, self._weight, backend = plan, weight, plan.backend
        self._projection = None
        outputs = len(weight.matrix)
        self._bias = plan.constant(bias_name)
        if plan.config.decoder.vocab_size * outputs > backend.largest_table:
            self._projection = Projection(plan, key, {"all": weight}, plan.row_capacity)
            return
        # A normalised product gets its bias afterwards.
        bias = plan.model.tensor(bias_name) * (weight.gain is None)
        self._table = plan.shared(key, lambda: backend.table(_embedding(plan), weight.matrix, bias))
        if weight.gain is not None:
            self._gathered = plan.buffer(plan.row_capacity, outputs)

    def apply(self, rows: Rows) -> tuple[list[Op], list[Term]]:
        """The ops to run, and the terms that then add up to the product."""
        plan, count = self._plan, rows.count
        if self._projection:
            ops, x = plan.gather(count, embedded(plan, rows), plan.row_capacity)
            return ops + self._projection.apply(count, x), [self._projection.whole, self._bias]
        if self._weight.gain is None:
            return [], [(self._table, rows.token)]
        gather = plan.combine(count, self._gathered, [(self._table, rows.token)])
        ops = [gather, *plan.normalize(count, self._gathered, self._weight)]
        return ops, [self._gathered, self._bias]


def embedded(plan: Plan, rows: Rows) -> Term:
    return plan.shared(
        "target embedding", lambda: plan.backend.constant(_embedding(plan))
    ), rows.token


def _embedding(plan: Plan) -> np.ndarray:
    """Without BOS, the first token is one past the vocabulary, and its embedding is zero."""
    table = plan.model.tensor("decoder.embedding.weight")
    return np.pad(table, ((0, 1), (0, 0))) if plan.config.bos_id is None else table
