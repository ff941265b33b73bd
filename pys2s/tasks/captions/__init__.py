"""Captions for photos: a frozen image network under our decoder."""

from pys2s.extras import require_torch

require_torch()
