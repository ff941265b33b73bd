"""The kernels as `torch.ops.pys2s.*`, and cells that use them. See docs/ops.md."""

from pys2s.extras import needs_extra

with needs_extra("torch"):
    import torch

from pys2s.ops import attention_op, cell_ops, top_k_op  # noqa: F401  (they register the ops)
from pys2s.ops.cells import GRUCell, LSTMCell

gru_step = torch.ops.pys2s.gru_step
lstm_step = torch.ops.pys2s.lstm_step
attention = torch.ops.pys2s.attention
beam_topk = torch.ops.pys2s.beam_topk

__all__ = ["GRUCell", "LSTMCell", "attention", "beam_topk", "gru_step", "lstm_step"]
