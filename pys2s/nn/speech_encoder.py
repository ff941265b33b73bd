"""The speech encoder, and its CTC head."""

from torch import Tensor, nn
from torch.nn import functional

from pys2s.model.config import AudioConfig
from pys2s.nn.layers import PLAIN, Layers


class SpeechEncoder(nn.Module):
    """A strided linear layer over log-mel frames, then a bidirectional GRU."""

    def __init__(self, config: AudioConfig, vocab_size: int, dropout: float = 0.0) -> None:
        super().__init__()
        self._stride = config.stride
        width = config.output_size
        self.window = nn.Linear(2 * config.stride * config.mels, width)
        self.dropout = nn.Dropout(dropout)
        self.rnn = nn.GRU(
            width,
            config.hidden_size,
            config.layers,
            batch_first=True,
            dropout=dropout if config.layers > 1 else 0.0,
            bidirectional=True,
        )
        if config.ctc_weight:
            self.output = nn.Linear(width, vocab_size)

    def forward(self, frames: Tensor, lengths: Tensor, layers: Layers) -> tuple[Tensor, Tensor]:
        """Encodes zero-padded frames [batch, time, mels]; returns the outputs and their lengths.

        There is one output for every `stride` frames, from a window of twice as many.
        """
        stride = self._stride
        lengths = (lengths + stride - 1) // stride
        margins = (stride // 2, 2 * stride - 1 - stride // 2)
        windows = functional.pad(frames, (0, 0, *margins)).unfold(1, 2 * stride, stride).flatten(2)
        x = layers.linear(self.window, windows.flatten(0, 1)).relu().unflatten(0, windows.shape[:2])
        outputs, _ = layers.run_rnn(self.rnn, layers.dropout(self.dropout, x), lengths)
        return layers.dropout(self.dropout, outputs), lengths

    def log_probs(self, outputs: Tensor, mask: Tensor, layers: Layers = PLAIN) -> Tensor:
        """Returns the CTC head's log-probabilities, valid only where `mask` is true."""
        return layers.linear(self.output, outputs, mask).log_softmax(2)
