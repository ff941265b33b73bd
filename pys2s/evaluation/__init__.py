"""Measures pys2s beside pure PyTorch."""
