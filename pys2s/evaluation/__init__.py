"""Measures the quality of translations, and explains their errors."""
