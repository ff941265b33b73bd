"""Reads the Hub's pretrained Transformers as they are, with neither torch nor transformers."""
