"""Tokenizers and line reading."""
