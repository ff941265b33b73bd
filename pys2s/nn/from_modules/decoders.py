"""The ways in which a decoder's parts could be wired, each folded into our weights."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pys2s.model.config import DecoderConfig
from pys2s.nn.from_modules.parts import CELL_TENSORS, Linear, Parts

Weights = dict[str, Tensor]


class Wiring(NamedTuple):
    config: DecoderConfig
    weights: Weights  # all but the embedding


def wirings(parts: Parts, memory_size: int) -> Iterator[Wiring]:
    """`memory_size` has an encoder's directions side by side. Summing them is left to the
    weights. Wirings share the tensors that they have in common."""
    two_way = parts.encoder is not None and parts.encoder.directions == 2
    layer = parts.readout or parts.output
    for copies in (1, 2)[: 1 + two_way]:
        widths = {"embedding": parts.embedding.size(1), "state": parts.rnn.size}
        widths |= {"context": memory_size // copies, "readout": parts.output.inputs}
        reorder = functools.cache(functools.partial(_reorder, widths=widths, copies=copies))
        for (inputs, wiring), features, readout, (scoring, attention) in itertools.product(
            _cell_inputs(parts, widths),
            _orders(["state"], ["context", "embedding"], widths, layer.inputs),
            _readouts(parts),
            _attentions(parts, widths["context"], copies),
        ):
            uses_context = "context" in inputs + features
            if not (memory_size if uses_context else parts.attention is None and copies == 1):
                continue
            config = DecoderConfig(
                len(parts.output.weight),
                widths["embedding"],
                parts.rnn.size,
                parts.rnn.cell,
                len(parts.rnn.layers),
                memory_size=memory_size * uses_context,
                readout=readout,
                readout_size=parts.output.inputs,
                readout_context="context" in features,
                readout_embedding="embedding" in features,
                **wiring,
                **scoring,
            )
            weights = attention | {
                f"cells.{i}.{name}": tensor
                for i, (cell,) in enumerate(parts.rnn.layers)
                for name, tensor in zip(CELL_TENSORS, cell, strict=True)
            }
            weights["output.weight"], weights["output.bias"] = parts.output
            if parts.readout:
                weights["readout.weight"], weights["readout.bias"] = parts.readout
            first, last = (
                "cells.0.weight_ih",
                "readout.weight" if parts.readout else "output.weight",
            )
            weights[first] = reorder(weights[first], inputs, ("embedding", "context", "readout"))
            weights[last] = reorder(weights[last], features, tuple(config.readout_inputs))
            yield Wiring(config, weights)


def _orders(
    needed: list[str], optional: list[str], widths: dict[str, int], total: int
) -> list[tuple[str, ...]]:
    subsets = [
        each for size in range(len(optional) + 1) for each in itertools.combinations(optional, size)
    ]
    return [
        order
        for subset in subsets
        if sum(widths[name] for name in (*needed, *subset)) == total
        for order in itertools.permutations((*needed, *subset))
    ]


def _cell_inputs(
    parts: Parts, widths: dict[str, int]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    optional = ["context"] + ["readout"] * bool(parts.readout)
    for order in _orders(["embedding"], optional, widths, parts.rnn.inputs):
        feed = "readout" if "readout" in order else "none"
        yield order, {"attend": "before" if "context" in order else "after", "feed": feed}
        if "context" in order and feed == "none":
            yield order, {"attend": "after", "feed": "context"}


def _readouts(parts: Parts) -> list[Any]:
    if not parts.readout:
        return ["none"]
    ratio = len(parts.readout.weight) / parts.output.inputs
    return {1: ["tanh", "linear"], 2: ["maxout"]}.get(ratio, [])  # type: ignore[call-overload]


def _attentions(parts: Parts, width: int, copies: int) -> Iterator[tuple[dict[str, Any], Weights]]:
    size, layers = parts.rnn.size, parts.attention
    if layers is None:
        yield {}, {}
    elif len(layers) < 2:
        # A general score's layer may take the key, or the query.
        keys = [layers[0].weight, layers[0].weight.T] if layers else [torch.eye(size)]
        for key, scale in itertools.product(keys, (1, size**-0.5)):
            if not layers and copies == scale == 1 and width == size:
                yield {"score": "dot", "project_keys": False}, {}
            elif key.shape == (size, width):
                yield {"score": "dot"}, {"attention.key.weight": key.repeat(1, copies) * scale}
    else:
        *maps, energy = layers
        for query, key in _query_and_key(maps, size, width):
            if query.shape[1:] + key.shape[1:] == (size, width) and energy.weight.shape == (
                1,
                len(key),
            ):
                yield (
                    {"score": "additive", "attention_size": len(key)},
                    {
                        "attention.query.weight": query.contiguous(),
                        "attention.query.bias": torch.stack([each.bias for each in maps]).sum(0),
                        "attention.key.weight": key.repeat(1, copies),
                        "attention.energy.weight": energy.weight,
                    },
                )


def _query_and_key(maps: list[Linear], size: int, width: int) -> list[tuple[Tensor, ...]]:
    if len(maps) == 1:
        joint = maps[0].weight
        return [(joint[:, :size], joint[:, size:]), (joint[:, width:], joint[:, :width])]
    fits = len(maps) == 2 and len(maps[0].weight) == len(maps[1].weight)
    return list(itertools.permutations(each.weight for each in maps)) if fits else []


def _reorder(
    weight: Tensor,
    theirs: tuple[str, ...],
    ours: tuple[str, ...],
    widths: dict[str, int],
    copies: int,
) -> Tensor:
    columns = dict(zip(theirs, weight.split([widths[name] for name in theirs], 1), strict=True))
    parts = [
        [columns[name]] * (copies if name == "context" else 1) for name in ours if name in columns
    ]
    return torch.cat(list(itertools.chain(*parts)), 1)
