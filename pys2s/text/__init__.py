"""Tokenizers, line reading, sentence splitting, glossaries and n-gram models."""
