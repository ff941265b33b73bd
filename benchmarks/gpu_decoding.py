"""Decoding on a GPU at beam 5, beside eager PyTorch and a compiled step in a CUDA graph."""

import argparse
import traceback
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import markdown, take_turns
from benchmarks.graphed_baseline import GraphedDecoder
from benchmarks.models import LARGE_STEPS, large_model
from pys2s import DecodingOptions, Translator
from pys2s.devices.hardware import available_cpus
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.nn import Seq2Seq
from pys2s.speed import samples, timing
from pys2s.speed.baseline import TorchDecoder
from pys2s.text.lines import read_lines

BUNDLED_SENTENCES = 16_384
LARGE_SENTENCES = 4096
COMPARED_WITH_CPU = {"bundled": 4000, "large": 512}


def run(name: str, precision: str, text: Path | None, ready: Any, turn: Any) -> None:
    """Times one model at one precision. Waits at the barrier `ready`, then for the lock `turn`."""
    # float32 means float32 on both sides.
    torch.backends.cudnn.allow_tf32 = False
    options: dict[str, Any] = {}
    if name == "bundled":
        module, sizes = Seq2Seq.load(BUNDLED_MODEL), (1024, 2048, 4096)
        lines = read_lines(text) if text else samples.french_sentences(BUNDLED_SENTENCES)
        lines = (lines * -(-BUNDLED_SENTENCES // len(lines)))[:BUNDLED_SENTENCES]
    else:
        module, sizes = large_model(1024), (256, 512, 1024)
        assert module.source_tokenizer
        lines = samples.random_sentences(module.source_tokenizer, LARGE_SENTENCES, 10, 30)
        options["max_decoding_length"] = LARGE_STEPS
    model = module.to_model()
    module = module.to("cuda", getattr(torch, precision)).requires_grad_(False)
    settings = DecodingOptions(**options)
    threads = available_cpus()
    graphed = GraphedDecoder(module, settings, threads)
    contenders = {
        "eager PyTorch": timing.Contender(TorchDecoder(module, settings, threads).translate, sizes),
        # Each size is listed twice, since its first run captures its graphs.
        "compiled, CUDA graph": timing.Contender(graphed.translate, sizes * 2),
    }
    kinds = [precision, "default"] if precision == "float32" else [precision]
    for kind in kinds:
        contenders[f"pys2s {kind}"] = timing.native(Translator(model, "cuda", kind), **options)
    try:
        graphed.translate(lines[:64], 64)
        graphed.translate(lines[:1], 1)
    except Exception:
        traceback.print_exc()
        print(f"The compiled baseline failed on the {name} model in {precision}.\n")
        del contenders["compiled, CUDA graph"]
    ready.wait()
    with turn:
        results = timing.measure(
            contenders, lines, singles=200 if name == "bundled" else 40, rounds=3
        )
        report = f"### {name} model, {precision}\n\n{markdown(timing.table(results))}"
        if precision == "float32":
            some = lines[: COMPARED_WITH_CPU[name]]
            on_cpu = timing.native(Translator(model, "cpu", "float32"), **options).translate(
                some, None
            )
            for kind in kinds:
                share = timing.identical_share(
                    results[f"pys2s {kind}"].outputs[: len(some)], on_cpu
                )
                report += f"\n- {kind}: identical to the CPU engine on {share:.2%} of {len(some)}"
            report += "\n"
        print(report, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, help="French sentences; by default, made-up ones")
    parser.add_argument("--precisions", nargs="+", default=["float32", "float16"])
    arguments = parser.parse_args()
    cases = [
        (name, precision) for name in ("bundled", "large") for precision in arguments.precisions
    ]
    take_turns(run, [(*case, arguments.input) for case in cases])


if __name__ == "__main__":
    main()
