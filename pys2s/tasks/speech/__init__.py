"""Speech recognition, with a CTC head, an attention decoder or both."""

from pys2s.extras import require_torch

require_torch()
