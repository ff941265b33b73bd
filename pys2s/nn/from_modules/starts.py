"""Lists the ways in which a user's decoder could get its start state."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pys2s.model.config import STATES
from pys2s.nn.from_modules.parts import Linear, Parts, Rnn

# The columns of the summary that add up to a vector; each term is a tensor of indices.
Columns = list[Tensor]


class Start(NamedTuple):
    """One candidate for computing the start state from a summary of the encoder's output.

    `states` has an entry for each layer's h (and c): the columns of the summary that it reads, and
    the linear layer that they go through, if any.
    """

    kind: Any
    activation: Any = "none"
    states: tuple[tuple[Columns, Linear | None], ...] = ()

    def apply(self, summary: Tensor, size: int) -> Tensor:
        """Returns the flat start state for one summary vector."""
        parts = []
        for columns, layer in self.states:
            if not columns:
                parts.append(torch.zeros(size))
                continue
            vector = torch.stack([summary[term] for term in columns]).sum(0)
            parts.append(layer.weight @ vector + layer.bias if layer else vector)
        flat = torch.cat(parts)
        return flat if self.activation == "linear" else getattr(flat, self.activation)()

    def bridge(self, summary_size: int, size: int) -> Linear:
        """Returns the single linear layer that equals `apply` before its activation."""
        weight = torch.zeros(len(self.states), size, summary_size)
        bias = torch.zeros(len(self.states), size)
        for i, (columns, layer) in enumerate(self.states):
            for term in columns:
                weight[i].index_add_(1, term, layer.weight if layer else torch.eye(size))
                bias[i] = layer.bias if layer else 0
        return Linear(weight.flatten(0, 1), bias.flatten())


def starts(parts: Parts, memory_size: int) -> Iterator[Start]:
    """Yields every candidate that the widths of the parts allow, the likeliest first."""
    decoder, layers = parts.rnn, len(parts.rnn.layers)
    recipes: list[tuple[str, list[list[Columns]]]] = []  # [h, c][layer]
    if parts.encoder:
        recipes += [("last", recipe) for recipe in _from_last_states(parts.encoder, layers)]
    halves = list(
        torch.arange(memory_size).view(parts.encoder.directions if parts.encoder else 1, -1)
    )
    if memory_size:
        recipes += [("mean", [[columns] * layers]) for columns in _merges(halves)]
    for (kind, recipe), bridges in itertools.product(recipes, _bridge_choices(parts, layers)):
        if len(recipe[0][0][0]) != (bridges[0][0].inputs if bridges[0][0] else decoder.size):
            continue
        # An LSTM's c comes from the encoder's c, or is zero, or starts as h does.
        c_choices: list[Any] = [[]]
        if decoder.cell == "lstm":
            c_choices = [*recipe[1:], [[]] * layers, recipe[0]]
        for c_source in c_choices:
            sources = [recipe[0], c_source]
            states = tuple(
                (sources[state][layer], bridges[state][layer])
                for layer in range(layers)
                for state in range(STATES[decoder.cell])
            )
            for activation in ("tanh", "linear", "relu") if parts.bridges else ("linear",):
                yield Start(kind, activation, states)
    if not parts.bridges:
        yield Start("zeros", "linear", (([], None),) * (layers * STATES[decoder.cell]))


def _merges(directions: list[Tensor]) -> list[Columns]:
    """Returns the ways to merge two directions: concatenated, summed, swapped, or either alone."""
    if len(directions) == 1:
        return [directions]
    return [
        [torch.cat(directions)],
        directions,
        [torch.cat(directions[::-1])],
        directions[:1],
        directions[1:],
    ]


def _from_last_states(encoder: Rnn, layers: int) -> Iterator[list[list[Columns]]]:
    """Yields ways to map the encoder's final states to decoder layers, as [h, c][layer]."""
    shape = (len(encoder.layers), STATES[encoder.cell], encoder.directions, encoder.size)
    places = torch.arange(torch.Size(shape).numel()).view(shape).transpose(0, 1)
    merged = [[_merges(list(layer)) for layer in state] for state in places]
    for way in range(len(merged[0][0])):
        if len(encoder.layers) >= layers:
            yield [[layer[way] for layer in state[-layers:]] for state in merged]
        if layers > 1:
            yield [[state[-1][way]] * layers for state in merged]
    # Slices of PyTorch's h_n, which lists each layer's directions in turn.
    if len(encoder.layers) * encoder.directions > layers:
        for rows in (slice(layers), slice(-layers, None)):
            yield [[[row] for row in state.flatten(0, 1)[rows]] for state in places]


def _bridge_choices(parts: Parts, layers: int) -> list[list[list[Linear | None]]]:
    """Returns the ways to assign the user's bridge layers, each indexed [h, c][layer]."""
    size, bridges = parts.rnn.size, parts.bridges
    if not bridges:
        return [[[None] * layers] * 2]
    same_shape = len({bridge.weight.shape for bridge in bridges}) == 1
    if not same_shape or len(bridges[0].weight) not in (size, size * layers):
        return []

    def per_layer(bridge: Linear) -> list[Linear | None]:
        slices = list(map(Linear, bridge.weight.split(size), bridge.bias.split(size)))
        return [*slices] if len(slices) == layers else [slices[0]] * layers

    orders = itertools.permutations(bridges, min(len(bridges), 2))
    return [[per_layer(order[0]), per_layer(order[-1])] for order in orders]
