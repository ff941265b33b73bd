"""Trains a model from text files."""
