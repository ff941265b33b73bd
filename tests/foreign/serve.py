"""Answers pickled Translator calls from the tests, on standard input and output."""

import pickle
import sys

from pys2s import Pys2sError, Translator

while sys.stdin.buffer.peek():
    settings, method, arguments, options = pickle.load(sys.stdin.buffer)
    translator = Translator(*settings)
    try:
        result = getattr(translator, method)(*arguments, **options)
    except Pys2sError as error:
        result = error
    pickle.dump((translator.description, result), sys.stdout.buffer)
    sys.stdout.buffer.flush()
