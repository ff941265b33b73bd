"""The texts and trained models that the races share."""

import functools
import importlib
from pathlib import Path

from pys2s.convert.files import TextFiles
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.nn import Seq2Seq
from pys2s.text.lines import read_aligned, read_lines

_TEXTS = {
    "everyday": "tatoeba-fr-en/test",
    "everyday, more": "tatoeba-fr-en/train",
    "news": "wmt-news/fr-en/newstest2014",
    "TED": "ted-fr-en/test",
    "Multi30k": "multi30k/test2016",
}


class Inputs:
    """Loads texts and models from a folder that has `data` and `fixtures`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data, self._fixtures = folder / "data", folder / "fixtures"

    @functools.cached_property
    def bundled(self) -> Seq2Seq:
        return Seq2Seq.load(BUNDLED_MODEL)

    def imported(self, toolkit: str) -> Seq2Seq:
        convert = importlib.import_module(f"pys2s.convert.{toolkit}").convert
        return Seq2Seq.from_model(convert(self._fixtures / toolkit, TextFiles()))

    def lines(self, name: str, count: int, language: str = "fr") -> list[str]:
        """Returns evenly spaced lines, all distinct: `translate` decodes a repeat only once."""
        lines = list(dict.fromkeys(read_lines(self._path(name, language))))
        return lines[:: len(lines) // count][:count]

    def pairs(self, name: str, count: int) -> list[list[str]]:
        """Returns evenly spaced French lines, and their English translations."""
        sides = read_aligned([self._path(name, language) for language in ("fr", "en")])
        return [side[:: len(side) // count][:count] for side in sides]

    def _path(self, name: str, language: str) -> Path:
        return self.data / f"{_TEXTS[name]}.{language}.gz"
