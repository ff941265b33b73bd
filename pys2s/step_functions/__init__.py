"""`beam_search` and `sample`: our search around a step function in anyone's PyTorch model."""

from pys2s.extras import require_torch

require_torch()
