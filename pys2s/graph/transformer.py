"""Describes an encoder-decoder Transformer as a graph, whichever family it belongs to."""

import numpy as np

from pys2s.graph import ops, positions
from pys2s.graph.ops import Rows, Value
from pys2s.graph.weights import PositionTable, Weight
from pys2s.model.pretrained import PretrainedModel

# A bias that leaves a token no probability. Minus infinity would make differences NaN.
_IMPOSSIBLE = -1e9
_PROJECTIONS = ("query", "key", "value")
_TABLES = ("encoder.embedding", "decoder.embedding")


class TransformerModel:
    """Makes one model's part of a graph. `prefix` is as for `RecurrentModel`."""

    def __init__(self, model: PretrainedModel, prefix: str = "") -> None:
        self._model = model
        self._config = model.config
        self._prefix = prefix

    def describe(self) -> ops.Output:
        """Returns the logits of one decoder step, with all that leads to them."""
        memory = self._stack("encoder", Rows.SOURCE, memory=None)
        features = self._stack("decoder", Rows.HYPOTHESIS, memory)
        return ops.Output(features, self._weight("output.weight"), self._output_bias())

    def _stack(self, side: str, rows: Rows, memory: Value | None) -> Value:
        """Returns the output of the encoder, or with a `memory` that of the decoder."""
        config = self._config
        sizes = config.decoder if memory else config.encoder
        scale = sizes.head_size**-0.5 if config.scales_scores else 1.0
        bias = self._relative_bias(side) if config.positions == "relative" else None
        x = self._embed(side, rows)
        for number in range(sizes.layers):
            name = f"{side}.{number}.self"
            y = self._before(name, x)
            query, keys, values = (self._linear(f"{name}.{part}", y) for part in _PROJECTIONS)
            context: Value = ops.SelfAttention(query, keys, values, sizes.heads, scale, bias)
            context.name = name
            x = self._after(name, x, self._linear(f"{name}.out", context))

            if memory:
                name = f"{side}.{number}.cross"
                query = self._linear(f"{name}.query", self._before(name, x))
                keys, values = (self._linear(f"{name}.{part}", memory) for part in _PROJECTIONS[1:])
                context = ops.CrossAttention(query, ops.KeyValues(keys, values, sizes.heads), scale)
                context.name = name
                # The last layer but one is known to align words best.
                context.is_reported = not self._prefix and number == max(sizes.layers - 2, 0)
                x = self._after(name, x, self._linear(f"{name}.out", context))

            name = f"{side}.{number}.feed_forward"
            y = self._before(name, x)
            gate = self._linear(f"{name}.gate", y) if config.gated else None
            hidden = ops.Activation(config.activation, self._linear(f"{name}.up", y), gate)
            x = self._after(name, x, self._linear(f"{name}.down", hidden))
        if config.norm_first:
            x = self._norm(f"{side}.final_norm", x, config.output_scale if memory else 1.0)
        return x

    def _before(self, sublayer: str, x: Value) -> Value:
        """Returns a sublayer's input."""
        return self._norm(f"{sublayer}.norm", x) if self._config.norm_first else x

    def _after(self, sublayer: str, x: Value, result: Value) -> Value:
        """Adds a sublayer's result to the residual stream."""
        total = ops.Add([x, result])
        return total if self._config.norm_first else self._norm(f"{sublayer}.norm", total)

    def _embed(self, side: str, rows: Rows) -> Value:
        config = self._config
        tokens = ops.Lookup(ops.Embedding(self._weight(f"{side}.embedding")), rows)
        if config.positions == "relative":
            return tokens
        unplaced_id = config.pad_id if config.positions == "fairseq sinusoids" else None
        x = ops.AddPositions(tokens, config.embedding_scale, self._positions(side), unplaced_id)
        return self._norm(f"{side}.embedding_norm", x) if config.embedding_norm else x

    def _positions(self, side: str) -> PositionTable:
        config, stored = self._config, self._model.weights.get(f"{side}.positions")

        def make(length: int) -> np.ndarray:
            count = config.first_position + length
            if config.positions == "fairseq sinusoids":
                table = positions.fairseq_sinusoids(count, config.width)
            elif stored is None:
                table = positions.marian_sinusoids(count, config.width)
            else:
                # Buffers may have room for more positions than the model has. Those are never read.
                table = stored.take(np.arange(count), axis=0, mode="clip")
            return table[config.first_position :]

        return PositionTable(f"{self._prefix}{side}.positions", make)

    def _relative_bias(self, side: str) -> PositionTable:
        table, max_distance = self._model.weights[f"{side}.positions"], self._config.max_distance
        return PositionTable(
            f"{self._prefix}{side}.positions",
            lambda reach: positions.relative_bias(table, reach, max_distance, side == "encoder"),
        )

    def _linear(self, name: str, x: Value) -> Value:
        product = ops.Linear(x, self._weight(f"{name}.weight"))
        product.name = name
        if not self._config.biases:
            return product
        return ops.Add([product, ops.Constant(self._weight(f"{name}.bias"))])

    def _norm(self, name: str, x: Value, scale: float = 1.0) -> Value:
        config, gain = self._config, self._weight(f"{name}.weight")
        if scale != 1:
            gain = Weight(f"{gain.name} * {scale:.3g}", gain.array().astype(np.float32) * scale)
        bias = self._weight(f"{name}.bias") if config.biases else None
        norm = ops.LayerNorm(x, gain, bias, config.epsilon, centres=config.norm == "layer")
        norm.name = name
        return norm

    def _output_bias(self) -> Weight:
        bias = np.zeros(self._config.decoder.vocab_size, np.float32)
        if (stored := self._model.weights.get("output.bias")) is not None:
            bias[:] = stored[0]
        if self._model.drops_padding:
            bias[self._config.pad_id] = _IMPOSSIBLE
        return Weight(f"{self._prefix}output.bias", bias)

    def _weight(self, name: str) -> Weight:
        """Returns a tensor by its name. Tied tables are the same weight, under the first's name."""
        weights = self._model.weights
        array = weights[name]
        name = next((table for table in _TABLES if weights[table] is array), name)
        # Every product ends in a norm, so its error counts only beside its size.
        return Weight(self._prefix + name, array, normalized=True, of_transformer=True)
