"""Times every feature beside the best alternative, the worst ratio first."""

import argparse
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks.common import MKL_FIX_SOURCE, markdown, preloadable
from benchmarks.survey import (
    callers,
    compiled,
    ctc,
    growth,
    integrations,
    ops,
    options,
    pretrained,
    step_functions,
    tasks,
    training,
    translator,
)
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import HEADER, run_race
from pys2s import _native

GROUPS = {
    "texts": translator.text_races,
    "models": translator.model_races,
    "options": options.races,
    "callers": callers.races,
    "steps": step_functions.races,
    "pretrained": pretrained.races,
    "compiled": compiled.races,
    "formats": callers.format_races,
    "protection": options.protection_races,
    "ops": ops.races,
    "ctc": ctc.races,
    "speech": tasks.speech_races,
    "statistical": tasks.statistical_races,
    "hugging-face": integrations.hugging_face_races,
    "ray": integrations.ray_races,
    "training": training.races,
}
# These hold PyTorch to the same instructions as pys2s, on a CPU that has more.
_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def survey(shared: Path, groups: list[str], pattern: str) -> None:
    """Runs the groups' cases that match `pattern`, and prints their table."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    # Else PyTorch would wait for the pages of its large tensors at every step.
    _native.keep_freed_memory()
    inputs = Inputs(shared)
    rows = []
    for group in filter(GROUPS.__contains__, groups):
        for race in GROUPS[group](inputs):
            if ours := {case: run for case, run in race.ours.items() if re.search(pattern, case)}:
                for row in run_race(race._replace(ours=ours)):
                    print(*row.cells(), sep="  ", file=sys.stderr)
                    rows.append(row)
    print(markdown([HEADER, *(row.cells() for row in sorted(rows, key=lambda row: row.ratio))]))
    if "growth" in groups:
        print(markdown(growth.table()))


def main() -> None:
    everything = [*GROUPS, "growth"]
    sets = _native.instruction_sets()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with data/ and fixtures/")
    parser.add_argument("--groups", nargs="+", choices=everything, default=everything)
    parser.add_argument("--only", default="", help="a regular expression for the cases")
    parser.add_argument("--isa", nargs="+", choices=sets, default=sets[:-1] or sets)
    parser.add_argument("--fix-mkl", action="store_true", help="give MKL on AMD its path for Intel")
    arguments = parser.parse_args()
    if arguments.fix_mkl:
        os.environ["LD_PRELOAD"] = str(preloadable("mkl_fix", MKL_FIX_SOURCE))
    for isa in sorted(arguments.isa, key=sets.index):
        print(f"## {isa}\n", flush=True)
        os.environ["PYS2S_ISA"] = isa
        if isa == "avx2" and "avx512" in sets:
            os.environ |= _AVX2
        # Libraries read these settings only as they load.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(survey, arguments.shared, arguments.groups, arguments.only).result()
