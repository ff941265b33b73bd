"""How closely the CPU's `default` and `int8` follow `float32`."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import markdown
from benchmarks.survey.inputs import Inputs
from pys2s import Translator

_LINES = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with data/ and fixtures/")
    inputs = Inputs(parser.parse_args().shared)
    cases = {
        f"bundled, {name}": (inputs.bundled, inputs.lines(name, _LINES))
        for name in ("everyday", "news")
    }
    for toolkit in ("marian", "opennmt", "joeynmt"):
        cases[f"{toolkit}, Multi30k"] = (
            inputs.imported(toolkit),
            inputs.lines("Multi30k", _LINES, "de"),
        )
    rows = [
        ["model, text", "`default`: identical", "mean error", "`int8`: identical", "mean error"]
    ]
    for name, (module, lines) in cases.items():
        exact, *others = (
            [result.hypotheses[0] for result in Translator(module, "cpu", kind).translate(lines)]
            for kind in ("float32", "default", "int8")
        )
        rows.append([name])
        for found in others:
            same = [(a, b) for a, b in zip(found, exact, strict=True) if a.ids == b.ids]
            errors = np.concatenate(
                [np.subtract(a.token_log_probs, b.token_log_probs) for a, b in same]
            )
            rows[-1] += [f"{len(same) / len(lines):.1%}", f"{abs(errors).mean():.4f}"]
    print(markdown(rows))


if __name__ == "__main__":
    main()
