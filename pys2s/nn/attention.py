"""Attention over a memory that all the hypotheses of a sentence share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pys2s.model.config import DecoderConfig
from pys2s.nn.normalized import linear


class Memory(NamedTuple):
    values: Tensor  # [sentences, time, memory]
    keys: Tensor  # [sentences, time, key]
    padding: Tensor  # [sentences, 1, time], true where there is nothing


class Attention(nn.Module):
    """With the score `none`, every position weighs the same."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.score = config.score
        self.key: nn.Module = nn.Identity()
        if config.score != "none" and config.project_keys:
            self.key = linear([config.memory_size], config.key_size, config.layer_norm, bias=False)
        if config.score == "additive":
            self.query = linear([config.hidden_size], config.key_size, config.layer_norm)
            self.energy = nn.Linear(config.key_size, 1, bias=False)

    def prepare(self, values: Tensor, mask: Tensor) -> Memory:
        return Memory(values, self.key(values), ~mask[:, None])

    def forward(self, state: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Takes state [rows, hidden], with equally many neighbouring rows for each sentence.

        Returns the context [rows, memory] and the weights [rows, time].
        """
        query = state.unflatten(0, (len(memory.values), -1))
        if self.score == "additive":
            mixed = torch.tanh(self.query(query)[:, :, None] + memory.keys[:, None])
            scores = self.energy(mixed).squeeze(-1)
        elif self.score == "dot":
            scores = query @ memory.keys.mT
        else:
            scores = query.new_zeros(*query.shape[:2], memory.values.size(1))
        weights = scores.masked_fill(memory.padding, -torch.inf).softmax(-1)
        return (weights @ memory.values).flatten(0, 1), weights.flatten(0, 1)
