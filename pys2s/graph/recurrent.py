"""Describes a recurrent encoder-decoder as a graph. `pys2s.nn` is the same model in PyTorch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pys2s.graph import ops
from pys2s.graph.ops import Rows, Value
from pys2s.graph.weights import Weight
from pys2s.model.config import STATES, EncoderConfig
from pys2s.model.folder import Model
from pys2s.model.shapes import gain_name, stored_name


class _Encoded(NamedTuple):
    memory: Value  # a row for each source position
    summary: Value  # a row for each sentence: the context of a decoder without attention
    last_states: Value | None = None  # each layer's last h, and then its c


class RecurrentModel:
    """Makes one model's part of a graph.

    Without `from_text`, the caller brings the memory. With `given_state`, the caller brings the
    decoder's start state. `prefix` keeps the names of an ensemble's weights apart; the model
    without one is the first, whose attention is reported.
    """

    def __init__(self, model: Model, from_text: bool, given_state: bool, prefix: str = "") -> None:
        self._model = model
        self._config = model.config
        self._from_text = from_text
        self._given_state = given_state
        self._prefix = prefix

    def describe(self) -> ops.Output:
        """Returns the logits of one decoder step, with all that leads to them."""
        encoded = self._encode()
        features = self._decoder_step(encoded, self._start_states(encoded))
        weight, bias = self._weight("decoder.output.weight"), self._weight("decoder.output.bias")
        return ops.Output(_named("features", features), weight, bias)

    def _encode(self) -> _Encoded:
        if self._config.encoder and self._from_text:
            return self._encode_text(self._config.encoder)
        memory = ops.Input("memory", self._config.memory_size, Rows.SOURCE)
        return _Encoded(memory, ops.Mean(memory))

    def _encode_text(self, config: EncoderConfig) -> _Encoded:
        x: Value = self._embed("encoder.embedding.weight", Rows.SOURCE)
        last_states = []
        for layer in range(config.layers):
            x = scan = self._encoder_layer(config, layer, x)
            last_h = _merge_directions(config, scan.last_h)
            last_states.append(last_h)
            if scan.last_c:
                last_states.append(_merge_directions(config, scan.last_c))
        memory = _named("memory", _merge_directions(config, x))
        return _Encoded(memory, last_h, ops.concat(last_states))

    def _encoder_layer(self, config: EncoderConfig, layer: int, x: Value) -> ops.Scan:
        suffixes = ("", "_reverse")[: config.direction_count]

        def by_direction(tensor: str) -> list[Weight]:
            return [self._weight(f"encoder.rnn.{tensor}_l{layer}{end}") for end in suffixes]

        def stacked(tensor: str) -> Weight:
            return Weight.stack(by_direction(tensor))

        gates: Value = ops.Linear(x, stacked("weight_ih"))
        hidden_gain = None
        if config.layer_norm:
            gates = ops.Norm(gates, stacked("gain_ih"), groups=len(suffixes))
            hidden_gain = stacked("gain_hh")
        hidden_weights = by_direction("weight_hh")
        return ops.Scan(
            config.cell, gates, stacked("bias_ih"), hidden_weights, stacked("bias_hh"), hidden_gain
        )

    def _start_states(self, encoded: _Encoded) -> list[Value]:
        """Returns each decoder layer's first h, and then its c."""
        config, decoder = self._config, self._config.decoder
        widths = [decoder.hidden_size] * (decoder.layers * STATES[decoder.cell])
        if self._given_state:
            return ops.split(ops.Input("state", decoder.state_size, Rows.SENTENCE), widths)
        if config.start == "zeros":
            return [ops.Zeros(width) for width in widths]
        start: Value = ops.Mean(encoded.memory)
        if config.start == "last" and encoded.last_states:
            start = encoded.last_states
        if config.bridge != "none":
            start = self._linear("bridge", [start], config.bridge)
        if start.width == decoder.hidden_size:
            return [start] * len(widths)
        return ops.split(start, widths)

    def _decoder_step(self, encoded: _Encoded, start_states: list[Value]) -> Value:
        """Returns the input of the output layer."""
        config = self._config.decoder
        count = STATES[config.cell]
        states = [ops.State(start) for start in start_states]
        # For each layer, its h and its c.
        layers: list[Sequence[Value]] = [
            states[i : i + count] for i in range(0, len(states), count)
        ]
        fed = ops.State(ops.Zeros(config.cell_inputs.get("fed", 0)))
        parts = {"embedding": self._embed("decoder.embedding.weight", Rows.HYPOTHESIS), "fed": fed}

        if config.attend == "before":
            parts["context"] = self._attend(layers[-1][0], encoded)
        layers[0] = self._cell("cells.0", [parts[name] for name in config.cell_inputs], layers[0])
        if config.attend == "between":
            parts["context"] = self._attend(layers[0][0], encoded)
            layers[0] = self._cell("context_cell", [parts["context"]], layers[0])
        for i in range(1, config.layers):
            layers[i] = self._cell(f"cells.{i}", [layers[i - 1][0]], layers[i])
        parts["state"] = layers[-1][0]
        if config.attend == "after" and config.memory_size:
            parts["context"] = self._attend(parts["state"], encoded)
        readout_inputs = [parts[name] for name in config.readout_inputs]
        if config.readout == "none":
            parts["readout"] = ops.concat(readout_inputs)
        else:
            parts["readout"] = self._linear("decoder.readout", readout_inputs, config.readout)

        new_states = [value for layer in layers for value in layer]
        for state, new_state in zip(states, new_states, strict=True):
            state.update(new_state)
        if config.feed != "none":
            fed.update(parts[config.feed])
        return parts["readout"]

    def _attend(self, state: Value, encoded: _Encoded) -> Value:
        """Returns the context for a decoder state."""
        config, memory = self._config.decoder, encoded.memory
        if config.score == "none":
            return encoded.summary
        keys = memory
        if config.project_keys:
            keys = _named("keys", self._product("decoder.attention.key.weight", [memory]))
        if config.score == "dot":
            attention = ops.Attention("dot", state, keys, memory)
        else:
            query = self._linear("decoder.attention.query", [state])
            energy = self._row("decoder.attention.energy.weight", 0)
            attention = ops.Attention("additive", query, keys, memory, energy)
        attention.is_reported = not self._prefix
        return _named("context", attention)

    def _cell(self, name: str, inputs: list[Value], state: Sequence[Value]) -> list[Value]:
        """Returns a cell's new h, and an LSTM's new c. `state` has the old ones."""

        def gates(side: str, parts: list[Value]) -> Value:
            product = self._product(f"decoder.{name}.weight_{side}", parts)
            return ops.Add([product, ops.Constant(self._weight(f"decoder.{name}.bias_{side}"))])

        kind = self._config.decoder.cell
        h = ops.Cell(kind, gates("ih", inputs), gates("hh", [state[0]]), state[-1])
        h.name = name
        return [h, h.c] if h.c else [h]

    def _linear(self, layer: str, parts: list[Value], activation: str = "linear") -> Value:
        """Applies a linear layer, with its bias, to the parts side by side."""
        bias = ops.Constant(self._weight(f"{layer}.bias"))
        y = ops.Add([self._product(f"{layer}.weight", parts), bias])
        return y if activation == "linear" else ops.Activation(activation, y)

    def _product(self, name: str, parts: list[Value]) -> Value:
        """Multiplies the parts, side by side, by a weight.

        Where the model has layer normalisation, it applies to each part's product, as in Marian.
        """
        weight = self._weight(name)
        if not weight.normalized:
            return ops.Linear(ops.concat(parts), weight)
        products = [
            ops.Norm(product, self._row(gain_name(name), i))
            for i, product in enumerate(ops.linear_by_part(parts, weight))
        ]
        return ops.Add(products) if len(products) > 1 else products[0]

    def _embed(self, name: str, rows: Rows) -> Value:
        return ops.Lookup(ops.Embedding(self._weight(name)), rows)

    def _weight(self, name: str) -> Weight:
        """Returns a tensor by its PyTorch name. Tied tensors are the same weight."""
        name = stored_name(self._config, name)
        parts = [self._model.weights[name]]
        if name == "decoder.embedding.weight" and self._config.bos_id is None:
            # The first step then reads the token one past the vocabulary, which embeds as zeros.
            parts.append(np.zeros_like(parts[0][:1]))
        has_gain = gain_name(name) != name and gain_name(name) in self._model.weights
        return Weight(self._prefix + name, *parts, normalized=has_gain)

    def _row(self, name: str, row: int) -> Weight:
        """Returns one row of a tensor, as a vector."""
        return Weight(f"{self._prefix}{name}[{row}]", np.atleast_2d(self._model.weights[name])[row])


def _merge_directions(config: EncoderConfig, both: Value) -> Value:
    if config.directions == "summed":
        return ops.Add(ops.split(both, [config.hidden_size] * 2))
    return both


def _named[SomeValue: Value](name: str, value: SomeValue) -> SomeValue:
    """Gives a value the name under which it is printed, unless it has one."""
    value.name = value.name or name
    return value
