"""Attention over a memory that all the hypotheses of a sentence share."""

from torch import Tensor, nn

from pys2s.model.config import DecoderConfig
from pys2s.nn.layers import PLAIN, Layers, Memory
from pys2s.nn.normalized import linear


class Attention(nn.Module):
    """Dot-product or additive attention. With the score `none`, all positions weigh the same."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.score = config.score
        self.key: nn.Module = nn.Identity()
        if config.score != "none" and config.project_keys:
            self.key = linear([config.memory_size], config.key_size, config.layer_norm, bias=False)
        if config.score == "additive":
            self.query = linear([config.hidden_size], config.key_size, config.layer_norm)
            self.energy = nn.Linear(config.key_size, 1, bias=False)

    def prepare(self, values: Tensor, mask: Tensor, layers: Layers = PLAIN) -> Memory:
        """Returns the `Memory` for encoder outputs, with its keys computed once for all steps."""
        return Memory(values, layers.linear(self.key, values, mask), ~mask[:, None])

    def forward(self, state: Tensor, memory: Memory, layers: Layers = PLAIN) -> list[Tensor]:
        """Returns the context and the attention weights for a state [rows, hidden]."""
        if self.score == "additive":
            return layers.attend(layers.linear(self.query, state), memory, self.energy, len(state))
        return layers.attend(state if self.score == "dot" else None, memory, None, len(state))
