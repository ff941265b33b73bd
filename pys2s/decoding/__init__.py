"""Turns decoding options into the input of the native search, and reads its attention."""
