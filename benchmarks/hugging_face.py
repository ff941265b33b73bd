"""Our `generate` beside `model.generate`, on t5-small at beam 5."""

import argparse
import functools
import itertools
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.common import best_seconds, markdown
from pys2s.integrations.transformers import generate
from pys2s.text.lines import iterate_lines

NAME = "google-t5/t5-small"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="English sentences; the first ones are used")
    lines = list(itertools.islice(iterate_lines(parser.parse_args().input), 32))
    tokenizer, model = (
        AutoTokenizer.from_pretrained(NAME),
        AutoModelForSeq2SeqLM.from_pretrained(NAME),
    )
    rows = [["sentences", "model.generate, s", "pys2s, s", "speed-up", "identical"]]
    for count in (1, 8, 32):
        prompts = [f"translate English to German: {line}" for line in lines[:count]]
        inputs = {
            **tokenizer(prompts, padding=True, return_tensors="pt"),
            "num_beams": 5,
            "max_new_tokens": 128,
        }
        outputs: dict[int, torch.Tensor] = {}
        runs = [
            functools.partial(model.generate, **inputs),
            functools.partial(generate, model, **inputs),
        ]
        slow, fast = best_seconds(
            [functools.partial(keep, outputs, *each) for each in enumerate(runs)], rounds=2
        )
        rows.append(
            [
                str(count),
                f"{slow:.2f}",
                f"{fast:.2f}",
                f"{slow / fast:.1f}×",
                "yes" if torch.equal(outputs[0], outputs[1]) else "no",
            ]
        )
    print(markdown(rows))


def keep(outputs: dict[int, torch.Tensor], key: int, run: functools.partial[torch.Tensor]) -> None:
    outputs[key] = run()


if __name__ == "__main__":
    main()
