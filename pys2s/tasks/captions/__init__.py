"""Captions for photos: a frozen image network under our decoder."""
