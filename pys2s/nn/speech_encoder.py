"""The speech encoder, and its CTC head."""

from torch import Tensor, nn
from torch.nn import functional

from pys2s.model.config import AudioConfig
from pys2s.nn.layers import PLAIN, Layers


class SpeechEncoder(nn.Module):
    def __init__(self, config: AudioConfig, vocab_size: int, dropout: float = 0.0) -> None:
        super().__init__()
        self._stride, width = config.stride, config.output_size
        self.window = nn.Linear(2 * config.stride * config.mels, width)
        self.dropout = nn.Dropout(dropout)
        between = dropout if config.layers > 1 else 0.0
        self.rnn = nn.GRU(
            width, config.hidden_size, config.layers, True, True, between, bidirectional=True
        )
        if config.ctc_weight:
            self.output = nn.Linear(width, vocab_size)

    def forward(self, frames: Tensor, lengths: Tensor, layers: Layers) -> tuple[Tensor, Tensor]:
        """Takes [batch, time, mels], filled up with zeros. Each step reads two strides of it."""
        stride = self._stride
        lengths = (lengths + stride - 1) // stride
        margins = (stride // 2, 2 * stride - 1 - stride // 2)
        windows = functional.pad(frames, (0, 0, *margins)).unfold(1, 2 * stride, stride).flatten(2)
        x = layers.linear(self.window, windows.flatten(0, 1)).relu().unflatten(0, windows.shape[:2])
        outputs, _ = layers.recur(self.rnn, layers.dropout(self.dropout, x), lengths)
        return layers.dropout(self.dropout, outputs), lengths

    def log_probs(self, outputs: Tensor, real: Tensor, layers: Layers = PLAIN) -> Tensor:
        return layers.linear(self.output, outputs, real).log_softmax(2)
