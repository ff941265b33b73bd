"""`compile`: traces a PyTorch step function into a graph, and searches with it on the engine."""

from pys2s.extras import require_torch

require_torch()
