"""Lists the ways in which a user's layers could form a decoder."""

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
    """One candidate decoder: its config, and the user's weights rearranged to fit it."""

    config: DecoderConfig
    weights: Weights  # all but the embedding


def wirings(parts: Parts, memory_size: int) -> Iterator[Wiring]:
    """Yields every candidate decoder that the widths of the parts allow.

    `memory_size` counts both directions of an encoder. A model that sums them is expressed by
    repeating the weights that read the context. Candidates share the tensors that they have in
    common.
    """
    bidirectional = parts.encoder is not None and parts.encoder.directions == 2
    layer = parts.readout or parts.output
    for copies in (1, 2) if bidirectional else (1,):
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
            if uses_context and not memory_size:
                continue
            if not uses_context and (parts.attention is not None or copies > 1):
                continue
            config = DecoderConfig(
                len(parts.output.weight),
                widths["embedding"],
                parts.rnn.size,
                parts.rnn.cell,
                len(parts.rnn.layers),
                memory_size=memory_size if uses_context else 0,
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
            first = "cells.0.weight_ih"
            last = "readout.weight" if parts.readout else "output.weight"
            weights[first] = reorder(weights[first], inputs, ("embedding", "context", "readout"))
            weights[last] = reorder(weights[last], features, tuple(config.readout_inputs))
            yield Wiring(config, weights)


def _orders(
    needed: list[str], optional: list[str], widths: dict[str, int], total: int
) -> list[tuple[str, ...]]:
    """Returns each order of all `needed` and some `optional` inputs that is `total` wide."""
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
    """Yields each possible order of the first cell's inputs, with its `DecoderConfig` fields."""
    optional = ["context", "readout"] if parts.readout else ["context"]
    for order in _orders(["embedding"], optional, widths, parts.rnn.inputs):
        feed = "readout" if "readout" in order else "none"
        yield order, {"attend": "before" if "context" in order else "after", "feed": feed}
        if "context" in order and feed == "none":
            yield order, {"attend": "after", "feed": "context"}


def _readouts(parts: Parts) -> list[Any]:
    """Returns the readout activations that fit the layers' widths."""
    if not parts.readout:
        return ["none"]
    units = len(parts.readout.weight)
    if units == parts.output.inputs:
        return ["tanh", "linear"]
    return ["maxout"] if units == 2 * parts.output.inputs else []


def _attentions(parts: Parts, width: int, copies: int) -> Iterator[tuple[dict[str, Any], Weights]]:
    """Yields the `DecoderConfig` fields and weights of each attention that fits the layers."""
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
        *projections, energy = layers
        for query, key in _query_and_key(projections, size, width):
            inputs_fit = query.size(1) == size and key.size(1) == width
            if inputs_fit and energy.weight.shape == (1, len(key)):
                yield (
                    {"score": "additive", "attention_size": len(key)},
                    {
                        "attention.query.weight": query.contiguous(),
                        "attention.query.bias": torch.stack(
                            [each.bias for each in projections]
                        ).sum(0),
                        "attention.key.weight": key.repeat(1, copies),
                        "attention.energy.weight": energy.weight,
                    },
                )


def _query_and_key(projections: list[Linear], size: int, width: int) -> list[tuple[Tensor, ...]]:
    """Returns the possible (query, key) weights in one joint projection or two separate ones."""
    if len(projections) == 1:
        joint = projections[0].weight
        return [(joint[:, :size], joint[:, size:]), (joint[:, width:], joint[:, :width])]
    fits = len(projections) == 2 and len(projections[0].weight) == len(projections[1].weight)
    return list(itertools.permutations(each.weight for each in projections)) if fits else []


def _reorder(
    weight: Tensor,
    user_order: tuple[str, ...],
    our_order: tuple[str, ...],
    widths: dict[str, int],
    copies: int,
) -> Tensor:
    """Reorders a weight's blocks of columns; the context's block is repeated `copies` times."""
    columns = dict(
        zip(user_order, weight.split([widths[name] for name in user_order], 1), strict=True)
    )
    blocks = []
    for name in our_order:
        if name in columns:
            blocks += [columns[name]] * (copies if name == "context" else 1)
    return torch.cat(blocks, 1)
