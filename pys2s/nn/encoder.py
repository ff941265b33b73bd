"""The recurrent text encoder."""

from typing import Any

import torch
from torch import Tensor, nn

from pys2s.model.config import EncoderConfig
from pys2s.nn.layers import PLAIN, Layers
from pys2s.nn.normalized import NormalizedRnn


class Encoder(nn.Module):
    """The source embedding and a stack of GRU or LSTM layers."""

    def __init__(self, config: EncoderConfig, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.vocab_size, config.embedding_size)
        self.dropout = nn.Dropout(dropout)
        if config.layer_norm:
            self.rnn: Any = NormalizedRnn(config)
            return
        self.rnn = (nn.GRU if config.cell == "gru" else nn.LSTM)(
            config.embedding_size,
            config.hidden_size,
            config.layers,
            batch_first=True,
            dropout=dropout if config.layers > 1 else 0.0,
            bidirectional=config.direction_count == 2,
        )

    def forward(
        self, ids: Tensor, lengths: Tensor, layers: Layers = PLAIN
    ) -> tuple[Tensor, Tensor]:
        """Encodes ids [batch, time], given their lengths on the CPU.

        Returns outputs [batch, time, output] and final states [batch, layers, h and c, output].
        """
        embedded = layers.dropout(self.dropout, self.embedding(ids))
        outputs, final = layers.run_rnn(self.rnn, embedded, lengths)
        states = torch.stack(final)
        states = states.unflatten(1, (self.config.layers, -1)).permute(3, 1, 0, 2, 4).flatten(3)
        return layers.dropout(self.dropout, self._merge(outputs)), self._merge(states)

    def _merge(self, directions: Tensor) -> Tensor:
        """Sums the two directions if the config says so; otherwise they stay concatenated."""
        if self.config.directions == "summed":
            return directions.unflatten(-1, (2, -1)).sum(-2)
        return directions
