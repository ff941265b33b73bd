"""Prefix beam search over the output of a CTC model."""
