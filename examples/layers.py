"""Our kernels as layers of your own model, with gradients."""

import torch

from pys2s import ops

torch.manual_seed(0)
cell = ops.GRUCell(32, 64)
cell.load_state_dict(torch.nn.GRUCell(32, 64).state_dict())
memory, mask = torch.randn(8, 20, 64), torch.ones(8, 20, dtype=torch.bool)

h = cell(torch.randn(8, 32))
context, weights = ops.attention(h, memory, memory, mask)
context.square().sum().backward()
print(cell.weight_ih.grad is not None, weights.shape)

totals, parents, tokens = ops.beam_topk(torch.randn(8, 5, 1000), torch.zeros(8, 5), 10)
print(tokens[0].tolist())
