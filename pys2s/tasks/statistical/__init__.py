"""Phrase-based statistical translation: the baseline that neural models replaced."""
