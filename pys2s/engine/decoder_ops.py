"""The ops of one decoder step. `pys2s.nn.decoder` is the same step in plain PyTorch.

A step writes the states of its own parity, and gathers the other parity's by parent.
"""

from typing import NamedTuple

from pys2s import _native
from pys2s.devices.backend import Buffer, Op
from pys2s.engine.context_ops import ContextOps
from pys2s.engine.encoder_ops import Encoded
from pys2s.engine.plan import Plan, Term, Weight, split_columns
from pys2s.engine.products import Matrices, StateProducts, TokenProducts, embedded


class State(NamedTuple):
    h: Buffer
    c: Buffer | None

    @property
    def carried(self) -> Buffer:
        return self.h if self.c is None else self.c


class DecoderOps:
    def __init__(self, plan: Plan, encoded: Encoded) -> None:
        self.plan, self._encoded = plan, encoded
        self._config = config = plan.config.decoder
        self._inputs = self._weight("cells.0.weight_ih").split(config.cell_inputs)
        self._readout: Matrices = {}
        if config.readout != "none":
            self._readout = self._weight("readout.weight").split(config.readout_inputs)
        self._states = [[self._new_state() for _ in range(config.layers)] for _ in range(2)]
        self._products = [self._layer_products(layer) for layer in range(config.layers)]
        self._token_input = TokenProducts(
            plan, "token input", self._inputs["embedding"], "decoder.cells.0.bias_ih"
        )
        if "embedding" in self._readout:
            self._token_readout = TokenProducts(
                plan, "token readout", self._readout["embedding"], "decoder.readout.bias"
            )
        if config.attend == "between":
            self._middle = self._new_state()
            weights = {"hidden": self._weight("context_cell.weight_hh")} | self._query_weight()
            self._middle_products = StateProducts(plan, "middle", weights, {})
        fed = {"fed": self._inputs["fed"]} if config.feed == "readout" else {}
        self._fed = StateProducts(plan, "readout", {}, fed)
        if config.memory_size:
            raw = config.readout == "none" and config.readout_context
            self.context = ContextOps(plan, encoded.memory, self._context_consumers(), raw)
        self.features = plan.buffer(plan.row_capacity, config.feature_size)

    def prologue(self) -> list[Op]:
        """Leaves everything as an odd step would have, for the first step to read."""
        plan, rows, encoded = self.plan, self.plan.rows[0], self._encoded
        ops = list(self.context.prologue) if self._config.memory_size else []
        buffers = [buffer for state in self._states[1] for buffer in state if buffer is not None]
        for buffer, terms in zip(buffers, encoded.start, strict=True):
            ops.append(plan.combine(rows.count, buffer, terms, encoded.activation))
        for products, state in zip(self._products, self._states[1], strict=True):
            ops += products.first(rows, state.h)
        if self._config.feed != "none":
            ops.append(plan.combine(rows.count, self._fed_product(0), []))
        return ops

    def predict(self, parity: int) -> list[Op]:
        """Up to `features`, the output layer's input."""
        ops = self._first_layer(parity)
        for layer, (products, state) in enumerate(
            zip(self._products, self._states[parity], strict=True)
        ):
            if layer:
                below = [
                    self._products[layer - 1].parts["above"],
                    self._bias(f"cells.{layer}.bias_ih"),
                ]
                ops.append(self._advance_layer(parity, layer, below, state))
            ops += products.now(self.plan.rows[parity], state.h)
        return ops + self._read_out(parity)

    def look_ahead(self, parity: int) -> list[Op]:
        """The products that only the next step's rows need."""
        ops, children = [], self.plan.rows[1 - parity]
        for products, state in zip(self._products, self._states[parity], strict=True):
            ops += products.later(children, state.h)
        return ops + self._fed.later(children, self.features)

    def _first_layer(self, parity: int) -> list[Op]:
        config, rows, state = self._config, self.plan.rows[parity], self._states[parity][0]
        ops, inputs = self._token_input.apply(rows)
        if config.attend == "before":
            query = self._products[-1].parts.get("query", self._states[1 - parity][-1].h)
            ops += self.context.attend(parity, [(query, rows.parent)])
            inputs.append(self.context.parts[parity]["cell"])
        if config.feed != "none":
            inputs.append((self._fed_product(parity), rows.parent))
        if config.attend != "between":
            return [*ops, self._advance_layer(parity, 0, inputs, state)]
        middle, products = self._middle, self._middle_products
        inputs_above = [self.context.parts[parity]["cell"], self._bias("context_cell.bias_ih")]
        hidden = [products.parts["hidden"], self._bias("context_cell.bias_hh")]
        return [
            *ops,
            self._advance_layer(parity, 0, inputs, middle),
            *products.now(rows, middle.h),
            *self.context.attend(parity, [products.parts.get("query", middle.h)]),
            self._cell(parity, state, inputs_above, hidden, middle.carried),
        ]

    def _read_out(self, parity: int) -> list[Op]:
        plan, config, rows = self.plan, self._config, self.plan.rows[parity]
        top, products = self._states[parity][-1].h, self._products[-1].parts
        query = [products.get("query", top)]
        attends = config.attend == "after" and config.memory_size > 0
        if config.readout == "none":
            ops = self.context.attend(parity, query) if attends else []
            for name, out in split_columns(self.features, config.readout_inputs).items():
                term = (
                    top
                    if name == "state"
                    else embedded(plan, rows)
                    if name == "embedding"
                    else self.context.parts[parity]["raw"]
                )
                ops.append(plan.combine(rows.count, out, [term]))
            return ops

        ops, terms = [], [self._bias("readout.bias")]
        if config.readout_embedding:
            ops, terms = self._token_readout.apply(rows)
        terms.append(products["readout"])
        activation = "none" if config.readout == "linear" else config.readout
        if attends and config.feed != "context" and activation != "maxout":
            return [
                *ops,
                self.context.attend_into(parity, query, self.features, terms, activation),
            ]
        if attends:
            ops += self.context.attend(parity, query)
        if config.readout_context:
            terms.append(self.context.parts[parity]["readout"])
        return [*ops, plan.combine(rows.count, self.features, terms, activation)]

    def _advance_layer(self, parity: int, layer: int, inputs: list[Term], out: State) -> Op:
        parent = self.plan.rows[parity].parent
        hidden = [
            (self._products[layer].parts["hidden"], parent),
            self._bias(f"cells.{layer}.bias_hh"),
        ]
        return self._cell(
            parity, out, inputs, hidden, (self._states[1 - parity][layer].carried, parent)
        )

    def _cell(
        self, parity: int, out: State, inputs: list[Term], hidden: list[Term], carried: Term
    ) -> Op:
        count = self.plan.rows[parity].count
        op = _native.cell(count.value, self._config.cell, out.h, out.c, inputs, hidden, carried)
        return self.plan.backend.kernel(count, op)

    def _fed_product(self, parity: int) -> Buffer:
        """The product of what the step before `parity` fed forward."""
        source = (
            self._fed.parts if self._config.feed == "readout" else self.context.parts[1 - parity]
        )
        return source["fed"]

    def _layer_products(self, layer: int) -> StateProducts:
        config = self._config
        now, later = {}, {"hidden": self._weight(f"cells.{layer}.weight_hh")}
        if layer + 1 < config.layers:
            now["above"] = self._weight(f"cells.{layer + 1}.weight_ih")
        else:
            if config.attend != "between":
                (later if config.attend == "before" else now).update(self._query_weight())
            if self._readout:
                now["readout"] = self._readout["state"]
        return StateProducts(self.plan, f"layer {layer}", now, later)

    def _context_consumers(self) -> Matrices:
        consumers = {}
        if self._config.attend == "before":
            consumers["cell"] = self._inputs["context"]
        if self._config.attend == "between":
            consumers["cell"] = self._weight("context_cell.weight_ih")
        if self._config.feed == "context":
            consumers["fed"] = self._inputs["fed"]
        if "context" in self._readout:
            consumers["readout"] = self._readout["context"]
        return consumers

    def _query_weight(self) -> Matrices:
        additive = self._config.score == "additive"
        return {"query": self._weight("attention.query.weight")} if additive else {}

    def _new_state(self) -> State:
        shape = (self.plan.row_capacity, self._config.hidden_size)
        c = self.plan.buffer(*shape, float32=True) if self._config.cell == "lstm" else None
        return State(self.plan.buffer(*shape), c)

    def _weight(self, name: str) -> Weight:
        return self.plan.weight(f"decoder.{name}")

    def _bias(self, name: str) -> Buffer:
        return self.plan.constant(f"decoder.{name}")
