"""Measures the quality of translations, and speed beside pure PyTorch."""
