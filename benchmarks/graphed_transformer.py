"""A Transformer in PyTorch at its fastest on a GPU: a static cache, compiled, in a CUDA graph.

It takes a fixed number of steps, so it has no finished hypotheses to keep, unlike a real search.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pys2s.graph import positions
from pys2s.model.pretrained import PretrainedModel

_LENGTH_UNIT = 16
_MOST_POSITIONS = 512
# One layer's tensors, by their names within the layer.
Layer = dict[str, Tensor]


class GraphedTransformer:
    """Beam search for T5 and Marian. The encoder is part of the graph too."""

    def __init__(self, model: PretrainedModel, dtype: torch.dtype, beam: int, steps: int) -> None:
        self._model, self._config = model, model.config
        self._dtype, self._beam, self._steps = dtype, beam, steps
        self._weights = {name: self._upload(array) for name, array in model.weights.items()}
        self._is_t5 = self._config.positions == "relative"
        self._encoder, self._decoder = self._layers("encoder"), self._layers("decoder")
        self._positions = {side: self._position_table(side) for side in ("encoder", "decoder")}
        torch._dynamo.config.recompile_limit = 64  # Each batch size and length may need its own.
        # Every layer runs the same compiled code, which keeps compiling short.
        self._encoder_layer = torch.compile(self._encode_layer, fullgraph=True)
        self._decoder_layer = torch.compile(self._decode_layer, fullgraph=True)
        self._beam_step = torch.compile(self._extend, fullgraph=True)
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    @torch.inference_mode()
    def search(self, sources: Sequence[Sequence[int]]) -> list[list[int]]:
        """Returns the best output ids of one batch."""
        width = -(-max(map(len, sources)) // _LENGTH_UNIT) * _LENGTH_UNIT
        ids = torch.tensor([[*source, *[-1] * (width - len(source))] for source in sources])
        if ids.shape not in self._graphs:
            graph, given = torch.cuda.CUDAGraph(), ids.cuda()
            self._search(given)
            with torch.cuda.graph(graph):
                self._graphs[ids.shape] = graph, given, self._search(given)
        graph, given, best = self._graphs[ids.shape]
        given.copy_(ids)
        graph.replay()
        return best.tolist()

    def _search(self, ids: Tensor) -> Tensor:
        count, beam, steps, heads = len(ids), self._beam, self._steps, self._config.decoder.heads
        padding = torch.where(ids < 0, -torch.inf, 0).to(self._dtype)[:, None, None]
        x, bias = self._embed("encoder", ids.clamp(min=0), slice(ids.size(1)), ids.size(1))
        for layer in self._encoder:
            x = self._encoder_layer(layer, x, padding + bias)
        memory = self._final_norm("encoder", x)
        sources = [
            (
                self._by_head(self._linear(layer, "cross.key", memory)),
                self._by_head(self._linear(layer, "cross.value", memory)),
            )
            for layer in self._decoder
        ]
        room = -(-steps // _LENGTH_UNIT) * _LENGTH_UNIT  # Fused attention wants aligned rows.
        shape = (2, count * beam, heads, room, self._config.decoder.head_size)
        caches = [x.new_zeros(shape) for _ in self._decoder]
        tokens = ids.new_full((count * beam, 1), self._model.generation.start_id or 0)
        parents = torch.arange(count * beam, device=ids.device)
        history = ids.new_zeros(count * beam, room)
        totals = torch.full((count, beam), -torch.inf, device=ids.device)
        totals[:, 0] = 0
        for step in range(steps):
            x, bias = self._embed("decoder", tokens, slice(step, step + 1), room)
            here = torch.arange(room, device=ids.device) == step
            for i, layer in enumerate(self._decoder):
                x, caches[i] = self._decoder_layer(
                    layer, x, caches[i], parents, here, bias, *sources[i], padding
                )
            tokens, parents, totals, history = self._beam_step(x, totals, history, here)
        return history[::beam, :steps]

    def _encode_layer(self, layer: Layer, x: Tensor, bias: Tensor) -> Tensor:
        query, keys, values = self._project(layer, x)
        x = self._after(layer, "self", x, self._attend(layer, "self", query, keys, values, bias))
        return self._feed_forward(layer, x)

    def _decode_layer(
        self,
        layer: Layer,
        x: Tensor,
        cache: Tensor,
        parents: Tensor,
        here: Tensor,
        bias: Tensor,
        source_keys: Tensor,
        source_values: Tensor,
        padding: Tensor,
    ) -> tuple[Tensor, Tensor]:
        query, key, value = self._project(layer, x)
        cache = torch.where(here[:, None], torch.stack([key, value]), cache[:, parents])
        x = self._after(
            layer, "self", x, self._attend(layer, "self", query, cache[0], cache[1], bias)
        )
        # A sentence's hypotheses are the queries of one attention, so its source is not repeated.
        query = self._linear(layer, "cross.query", self._before(layer, "cross", x))
        query = self._by_head(query.view(len(padding), self._beam, -1))
        context = self._attend(layer, "cross", query, source_keys, source_values, padding)
        return self._feed_forward(layer, self._after(layer, "cross", x, context.view_as(x))), cache

    def _extend(
        self, x: Tensor, totals: Tensor, history: Tensor, here: Tensor
    ) -> tuple[Tensor, ...]:
        """Returns the next tokens, their parents, their totals and their histories."""
        features = self._final_norm("decoder", x[:, 0]) * self._config.output_scale
        logits = functional.linear(features, self._weights["output.weight"]).float()
        if self._model.drops_padding:
            logits[:, self._config.pad_id] = -torch.inf
        log_probs = logits.log_softmax(1)
        log_probs[:, self._model.eos_id] = -torch.inf
        # Each row's best first, which is quicker than one top-k over all of a sentence's rows.
        best, tokens = (part.view(len(totals), -1) for part in log_probs.topk(self._beam))
        totals, chosen = (best + totals.repeat_interleave(self._beam, 1)).topk(self._beam)
        first_rows = torch.arange(len(totals), device=x.device)[:, None] * self._beam
        parents, tokens = (
            (first_rows + chosen // self._beam).flatten(),
            tokens.gather(1, chosen).view(-1, 1),
        )
        return tokens, parents, totals, torch.where(here, tokens, history[parents])

    def _embed(self, side: str, ids: Tensor, places: slice, keys: int) -> tuple[Tensor, Tensor]:
        """Returns the embeddings of the tokens at some places, and their bias for each key."""
        x, (table, bias) = self._weights[f"{side}.embedding"][ids], self._positions[side]
        if not self._is_t5:
            x = torch.add(table[places], x, alpha=self._config.embedding_scale)
        return x, bias[None, :, places, :keys].clone(memory_format=torch.contiguous_format)

    def _project(self, layer: Layer, x: Tensor) -> list[Tensor]:
        merged = self._linear(layer, "self.merged", self._before(layer, "self", x))
        return [self._by_head(part) for part in merged.chunk(3, 2)]

    def _attend(
        self, layer: Layer, name: str, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor
    ) -> Tensor:
        scale = None if self._config.scales_scores else 1.0
        context = functional.scaled_dot_product_attention(query, keys, values, bias, scale=scale)
        return self._linear(layer, f"{name}.out", context.transpose(1, 2).flatten(2))

    def _feed_forward(self, layer: Layer, x: Tensor) -> Tensor:
        up = self._linear(layer, "feed_forward.up", self._before(layer, "feed_forward", x))
        hidden = getattr(functional, self._config.activation)(up)
        return self._after(
            layer, "feed_forward", x, self._linear(layer, "feed_forward.down", hidden)
        )

    def _before(self, layer: Layer, name: str, x: Tensor) -> Tensor:
        return self._norm(layer, f"{name}.norm", x) if self._is_t5 else x

    def _after(self, layer: Layer, name: str, x: Tensor, result: Tensor) -> Tensor:
        return x + result if self._is_t5 else self._norm(layer, f"{name}.norm", x + result)

    def _final_norm(self, side: str, x: Tensor) -> Tensor:
        return self._norm(self._weights, f"{side}.final_norm", x) if self._is_t5 else x

    def _norm(self, layer: Layer, name: str, x: Tensor) -> Tensor:
        gain, epsilon = layer[f"{name}.weight"], self._config.epsilon
        if self._is_t5:
            return functional.rms_norm(x, gain.shape, gain, epsilon)
        return functional.layer_norm(x, gain.shape, gain, layer[f"{name}.bias"], epsilon)

    def _linear(self, layer: Layer, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, layer[f"{name}.weight"], layer.get(f"{name}.bias"))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (-1, self._config.decoder.head_size)).transpose(1, 2)

    def _layers(self, side: str) -> list[Layer]:
        """Returns a stack's layers, each with its query, key and value weights merged."""
        layers = []
        for number in range(getattr(self._config, side).layers):
            prefix = f"{side}.{number}."
            layer = {
                name.removeprefix(prefix): tensor
                for name, tensor in self._weights.items()
                if name.startswith(prefix)
            }
            for kind in ("weight",) if self._is_t5 else ("weight", "bias"):
                parts = [layer[f"self.{part}.{kind}"] for part in ("query", "key", "value")]
                layer[f"self.merged.{kind}"] = torch.cat(parts)
            layers.append(layer)
        return layers

    def _position_table(self, side: str) -> tuple[Tensor, Tensor]:
        """Returns the sinusoids, and the bias of each head, query position and key position."""
        config, places = self._config, torch.arange(_MOST_POSITIONS)
        distances = places - places[:, None]
        bias = torch.zeros(1, *distances.shape)
        if self._is_t5:
            table = self._model.weights[f"{side}.positions"]
            by_distance = positions.relative_bias(
                table, len(places), config.max_distance, side == "encoder"
            )
            bias = torch.tensor(by_distance)[:, len(places) + distances]
        if side == "decoder":
            bias = bias.masked_fill(distances > 0, -torch.inf)
        return self._upload(positions.marian_sinusoids(len(places), config.width)), self._upload(
            bias.numpy()
        )

    def _upload(self, array: Any) -> Tensor:
        return torch.tensor(array).to("cuda", self._dtype)
