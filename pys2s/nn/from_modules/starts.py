"""The ways in which a decoder could get its start state, each as one bridge of ours."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pys2s.model.config import STATES
from pys2s.nn.from_modules.parts import Linear, Parts, Rnn

# The columns of the summary that add up to a vector; each term is a tensor of indices.
Reading = list[Tensor]


class Start(NamedTuple):
    """`states` has, for each h and c of each layer, what it reads and through which layer."""

    kind: Any
    activation: Any = "none"
    states: tuple[tuple[Reading, Linear | None], ...] = ()

    def apply(self, summary: Tensor, size: int) -> Tensor:
        """The flat start state for one summary vector."""
        parts = []
        for reading, layer in self.states:
            read = torch.stack([summary[term] for term in reading]).sum(0) if reading else None
            parts.append(
                torch.zeros(size)
                if read is None
                else layer.weight @ read + layer.bias
                if layer
                else read
            )
        flat = torch.cat(parts)
        return flat if self.activation == "linear" else getattr(flat, self.activation)()

    def bridge(self, summary_size: int, size: int) -> Linear:
        weight = torch.zeros(len(self.states), size, summary_size)
        bias = torch.zeros(len(self.states), size)
        for i, (reading, layer) in enumerate(self.states):
            for term in reading:
                weight[i].index_add_(1, term, layer.weight if layer else torch.eye(size))
                bias[i] = layer.bias if layer else 0
        return Linear(weight.flatten(0, 1), bias.flatten())


def starts(parts: Parts, memory_size: int) -> Iterator[Start]:
    """The likeliest come first."""
    decoder, layers = parts.rnn, len(parts.rnn.layers)
    recipes: list[tuple[str, list[list[Reading]]]] = []  # [h, c][layer]
    if parts.encoder:
        recipes += [("last", recipe) for recipe in _from_last_states(parts.encoder, layers)]
    halves = list(
        torch.arange(memory_size).view(parts.encoder.directions if parts.encoder else 1, -1)
    )
    if memory_size:
        recipes += [("mean", [[reading] * layers]) for reading in _merges(halves)]
    for (kind, recipe), bridges in itertools.product(recipes, _bridge_choices(parts, layers)):
        if len(recipe[0][0][0]) != (bridges[0][0].inputs if bridges[0][0] else decoder.size):
            continue
        # An LSTM's c comes from the encoder's c, or is zero, or starts as h does.
        for cells in [*recipe[1:], [[]] * layers, recipe[0]] if decoder.cell == "lstm" else [[]]:
            readings: list[Any] = [recipe[0], cells]
            states = tuple(
                (readings[state][layer], bridges[state][layer])
                for layer in range(layers)
                for state in range(STATES[decoder.cell])
            )
            for activation in ("tanh", "linear", "relu") if parts.bridges else ("linear",):
                yield Start(kind, activation, states)
    if not parts.bridges:
        yield Start("zeros", "linear", (([], None),) * (layers * STATES[decoder.cell]))


def _merges(directions: list[Tensor]) -> list[Reading]:
    if len(directions) == 1:
        return [directions]
    return [
        [torch.cat(directions)],
        directions,
        [torch.cat(directions[::-1])],
        directions[:1],
        directions[1:],
    ]


def _from_last_states(encoder: Rnn, layers: int) -> Iterator[list[list[Reading]]]:
    shape = (len(encoder.layers), STATES[encoder.cell], encoder.directions, encoder.size)
    places = torch.arange(torch.Size(shape).numel()).view(shape).transpose(0, 1)
    merged = [[_merges(list(layer)) for layer in state] for state in places]
    for way in range(len(merged[0][0])):
        if len(encoder.layers) >= layers:
            yield [[layer[way] for layer in state[-layers:]] for state in merged]
        if layers > 1:
            yield [[state[-1][way]] * layers for state in merged]
    # Slices of PyTorch's h_n, which lists each layer's directions in turn.
    for rows in (slice(layers), slice(-layers, None)) if shape[0] * shape[2] > layers else ():
        yield [[[row] for row in state.flatten(0, 1)[rows]] for state in places]


def _bridge_choices(parts: Parts, layers: int) -> list[list[list[Linear | None]]]:
    """For h and for c, a layer for each of the decoder's layers."""
    size, bridges = parts.rnn.size, parts.bridges
    if not bridges:
        return [[[None] * layers] * 2]
    if len({bridge.weight.shape for bridge in bridges}) > 1 or len(bridges[0].weight) not in (
        size,
        size * layers,
    ):
        return []

    def cut(bridge: Linear) -> list[Linear | None]:
        slices = list(map(Linear, bridge.weight.split(size), bridge.bias.split(size)))
        return [*slices] if len(slices) == layers else [slices[0]] * layers

    orders = itertools.permutations(bridges, min(len(bridges), 2))
    return [[cut(order[0]), cut(order[-1])] for order in orders]
