"""The command that a PyTorch user would write, to translate a file or score its targets."""

import argparse
import functools
from pathlib import Path

import torch

from benchmarks.rivals import score
from pys2s import DecodingOptions, _native
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.nn import Seq2Seq
from pys2s.speed.baseline import TorchDecoder


@functools.cache
def load(model: Path) -> Seq2Seq:
    torch.set_num_threads(1)
    _native.keep_freed_memory()
    return Seq2Seq.load(model)


def translate(lines: list[str], model: Path = BUNDLED_MODEL, batch_size: int = 64) -> list[str]:
    return TorchDecoder(load(model), DecodingOptions()).translate(lines, batch_size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="sources, and perhaps targets")
    parser.add_argument("--model", type=Path, default=BUNDLED_MODEL)
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()
    sources, *targets = (path.read_text().splitlines() for path in arguments.files)
    if targets:
        print(*score(load(arguments.model), sources, targets[0], arguments.batch_size), sep="\n")
    else:
        print(*translate(sources, arguments.model, arguments.batch_size), sep="\n")
