"""Keeps placeholders, tags, numbers and other such text intact through a translation."""
