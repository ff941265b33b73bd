"""Imports another toolkit's model and translates with it.

python examples/import_checkpoint.py marian my-run "Ein Hund rennt."
"""

import importlib
import sys
from pathlib import Path

import pys2s

toolkit, checkpoint, *sentences = sys.argv[1:]
# `pys2s convert` does the same, and saves the model as a folder.
model = importlib.import_module(f"pys2s.convert.{toolkit}").convert(Path(checkpoint))
for result in pys2s.Translator(model).translate(sentences):
    print(result.text)
