"""Drop-in cells. What the kernels do not take, such as float64, goes to PyTorch's own."""

from torch import Tensor, nn

from pys2s.ops.cell_ops import gru_step, lstm_step
from pys2s.ops.library import DTYPES


def _is_supported(x: Tensor) -> bool:
    return x.ndim == 2 and x.dtype in DTYPES and (x.is_cpu or x.is_cuda)


class GRUCell(nn.GRUCell):
    """`nn.GRUCell` on the fused kernel."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if not _is_supported(input):
            return super().forward(input, hx)
        hx = input.new_zeros(input.shape[0], self.hidden_size) if hx is None else hx
        return gru_step(input, hx, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)


class LSTMCell(nn.LSTMCell):
    """`nn.LSTMCell` on the fused kernel."""

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        if not _is_supported(input):
            return super().forward(input, hx)
        h, c = (input.new_zeros(input.shape[0], self.hidden_size),) * 2 if hx is None else hx
        return lstm_step(input, h, c, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
