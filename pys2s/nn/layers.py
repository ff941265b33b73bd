"""How the model's layers are computed. These are plain PyTorch; training passes fused ones."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pys2s.nn.normalized import NormalizedRnn

# Each layer's h (and c), then the fed vector if there is one; all are [rows, width].
State = list[Tensor]


class Memory(NamedTuple):
    """The encoder's output, prepared for attention."""

    values: Tensor  # [sentences, time, memory]
    keys: Tensor  # [sentences, time, key]
    padding: Tensor  # [sentences, 1, time], true at padding


class Layers:
    """Runs the model's layers in plain PyTorch. Subclasses compute the same in other ways."""

    def linear(self, layer: nn.Module, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Applies a linear layer. Rows where `mask` is false may get any value."""
        return layer(x)

    def dropout(self, layer: nn.Dropout, x: Tensor) -> Tensor:
        return layer(x)

    def cell(self, cell: nn.Module, x: Tensor, state: State) -> State:
        """Runs one step of a GRU or LSTM cell, and returns the new h (and c)."""
        return [cell(x, state[0])] if len(state) == 1 else list(cell(x, tuple(state)))

    def run_rnn(self, rnn: Any, x: Tensor, lengths: Tensor) -> tuple[Tensor, State]:
        """Runs an RNN over [batch, time, width], given its lengths on the CPU.

        Returns the outputs, and the final h (and c) as [layers × directions, batch, hidden].
        """
        if isinstance(rnn, NormalizedRnn):
            outputs, final = rnn(x, lengths)
        elif int(lengths.min()) == x.size(1):
            outputs, final = rnn(x)
        else:
            packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            outputs, final = rnn(packed)
            outputs, _ = pad_packed_sequence(outputs, batch_first=True, total_length=x.size(1))
        return outputs, list(final) if isinstance(final, tuple) else [final]

    def attend(self, query: Tensor | None, memory: Memory, energy: Any, rows: int) -> State:
        """Returns the context [rows, memory] and the attention weights [rows, time].

        Each sentence has equally many neighbouring rows. The score is additive with an `energy`,
        and uniform without a `query`.
        """
        sentences, time, _ = memory.values.shape
        if query is None:
            scores = memory.values.new_zeros(sentences, rows // sentences, time)
        elif energy is None:
            scores = query.unflatten(0, (sentences, -1)) @ memory.keys.mT
        else:
            mixed = torch.tanh(query.unflatten(0, (sentences, -1, 1)) + memory.keys[:, None])
            scores = energy(mixed).squeeze(-1)
        weights = scores.masked_fill(memory.padding, -torch.inf).softmax(-1)
        return [(weights @ memory.values).flatten(0, 1), weights.flatten(0, 1)]


PLAIN = Layers()
