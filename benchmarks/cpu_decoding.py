"""Decoding on the CPU at beam 5, beside eager, int8 and compiled PyTorch."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import sacrebleu
import torch

from benchmarks.common import MKL_FIX_SOURCE, markdown, median_of_runs, preloadable
from benchmarks.rivals import quantized
from pys2s import DecodingOptions, Translator, _native
from pys2s.nn import Seq2Seq
from pys2s.speed import samples, timing
from pys2s.speed.baseline import TorchDecoder
from pys2s.speed.beside_pytorch import BATCH_SIZES
from pys2s.text.lines import read_lines


def pytorch_decoders(module: Seq2Seq, options: DecodingOptions) -> dict[str, TorchDecoder]:
    """Returns the eager, int8 and compiled PyTorch baselines, by name."""
    compiled: Any = TorchDecoder(module, options)
    compiled.predict = torch.compile(compiled.predict, dynamic=True)
    return {
        "eager PyTorch": TorchDecoder(module, options),
        "PyTorch, dynamic int8": TorchDecoder(quantized(module), options),
        "PyTorch, torch.compile": compiled,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="bundled, or a model folder")
    parser.add_argument("--input", type=Path, help="sentences; by default, made-up ones")
    parser.add_argument("--reference", type=Path, help="their translations, for BLEU")
    parser.add_argument("--runs", type=int, default=3, help="each figure is their median")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--fix-mkl", action="store_true", help="give PyTorch on AMD the speed that it has on Intel"
    )
    arguments = parser.parse_args()
    if arguments.fix_mkl and "mkl_fix" not in os.environ.get("LD_PRELOAD", ""):
        library = preloadable("mkl_fix", MKL_FIX_SOURCE)
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": str(library)})
    torch.set_num_threads(arguments.threads)
    _native.keep_freed_memory()

    module = Seq2Seq.load(arguments.model)
    lines = read_lines(arguments.input) if arguments.input else samples.french_sentences(1000)
    decoders = pytorch_decoders(module, DecodingOptions())
    contenders = {
        name: timing.Contender(decoder.translate, BATCH_SIZES["cpu"])
        for name, decoder in decoders.items()
    }
    for kind in ("float32", "default", "int8"):
        contenders[f"pys2s {kind}"] = timing.native(
            Translator(module, "cpu", kind, arguments.threads)
        )
    results = median_of_runs(lambda: timing.measure(contenders, lines, singles=100), arguments.runs)
    table = timing.table(results)
    if arguments.reference:
        references = [read_lines(arguments.reference)]
        scores = [
            f"{sacrebleu.corpus_bleu(result.outputs, references).score:.2f}"
            for result in results.values()
        ]
        table = [[*row, score] for row, score in zip(table, ["BLEU", *scores], strict=True)]
    print(markdown(table))


if __name__ == "__main__":
    main()
