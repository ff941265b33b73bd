"""The ops that read the memory.

Every weight that takes the context is applied to the memory once a sentence. Attention then mixes
those products, and each part of the result is a term for the op that needs it.
"""

from pys2s import _native
from pys2s.devices.backend import Buffer, Op
from pys2s.engine.plan import Plan, Term, Weight, split_columns
from pys2s.engine.products import Matrices, Projection


class ContextOps:
    def __init__(self, plan: Plan, memory: Buffer, consumers: Matrices, keep_raw: bool) -> None:
        self._plan, self._consumers = plan, consumers
        self._config = config = plan.config.decoder
        keys = {}
        if config.score != "none" and config.project_keys:
            keys["keys"] = plan.weight("decoder.attention.key.weight")
        count, rows = plan.tokens, plan.capacity.source_tokens
        if config.score == "none":
            count, rows = plan.sentences, plan.capacity.sentences
        raw = config.memory_size if keep_raw else 0
        # Layer normalisation is not linear, so it waits until the products are mixed.
        products = {name: Weight(weight.matrix) for name, weight in consumers.items()}
        projection = Projection(plan, "memory", keys | products, rows, spare=raw)
        self.prologue = projection.apply(count, memory)
        if keep_raw:
            self.prologue.append(plan.combine(count, projection.parts["spare"], [memory]))

        widths = {name: len(weight.matrix) for name, weight in consumers.items()} | {"raw": raw}
        self._keys = projection.parts.get("keys", memory)
        self._values = projection.whole[:, -sum(widths.values()) :]
        # The next step may still need this step's context, so the two alternate.
        self._contexts = [plan.buffer(plan.row_capacity, self._values.shape[1]) for _ in range(2)]
        self.parts = [split_columns(context, widths) for context in self._contexts]
        self.weights = (
            plan.backend.zeros((plan.capacity.attention,), True)
            if plan.mode.keeps_attention
            else None
        )

    def attend(self, parity: int, query: list[Term]) -> list[Op]:
        ops = [self.attend_into(parity, query, self._contexts[parity], [], "none")]
        for name, weight in self._consumers.items():
            ops += self._plan.normalize(
                self._plan.rows[parity].count, self.parts[parity][name], weight
            )
        return ops

    def attend_into(
        self, parity: int, query: list[Term], out: Buffer, addends: list[Term], activation: str
    ) -> Op:
        """out = activation(addends + context)."""
        plan, score, rows = self._plan, self._config.score, self._plan.rows[parity]
        if score == "none":
            return plan.combine(
                rows.count, out, [*addends, (self._values, rows.sentence)], activation
            )
        energy = None
        if score == "additive":
            query = [*query, plan.constant("decoder.attention.query.bias")]
            energy = plan.constant("decoder.attention.energy.weight", float32=True)[0]
        op = _native.attend(
            plan.batch,
            parity,
            score,
            out,
            self._values,
            query,
            self._keys,
            energy,
            addends,
            activation,
            self.weights,
        )
        return plan.backend.kernel(rows.count, op)
