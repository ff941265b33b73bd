"""Marian, OpenNMT-py and JoeyNMT on their own models, beside eager PyTorch and pys2s.

Every decoder runs as its own command, at beam 5 on one thread, over the same lines sorted by
length. The time of a run over one line is taken off, so loading does not count.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import sacrebleu
import yaml

from benchmarks import chart
from benchmarks.common import MKL_FIX_SOURCE, markdown, preloadable
from pys2s.devices.hardware import instruction_set
from pys2s.text.lines import read_aligned

PEERS = str(Path("build/toolkits/bin/python").absolute())
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}

# A name, the batch sizes to try, and a shell command from the file `in` to the file `out`.
Decoder = tuple[str, tuple[int, ...], Callable[[int], str]]


def fast_tanh_source() -> str:
    """Returns C source for a fast `tanhf`, from Lambert's continued fraction.

    Marian spends half its time in glibc's.
    """
    top, bottom = np.poly1d([0.0]), np.poly1d([1.0])
    for odd in range(25, 1, -2):
        top, bottom = np.poly1d([1, 0]) * bottom, odd * bottom + top
    horner = []
    for polynomial in (bottom, bottom + top):
        text = "0.f"
        for coefficient in polynomial.coeffs / bottom.coeffs[-1]:
            text = f"({text} * s + {coefficient:.9e}f)" if text != "0.f" else f"{coefficient:.9e}f"
        horner.append(text)
    clamp = "x = x > 8.f ? 8.f : x < -8.f ? -8.f : x;"
    return (
        f"float tanhf(float x) {{ {clamp} float s = x * x; return x * {horner[0]} / {horner[1]}; }}"
    )


def marian() -> Iterator[Decoder]:
    patch = preloadable("marian_patch", MKL_FIX_SOURCE + fast_tanh_source())
    command = (
        f"LD_PRELOAD={patch} {PEERS} -c 'import sys, _pymarian; _pymarian.main(sys.argv[1:])' "
        "decode -m model.npz -v vocab.de.spm vocab.en.spm --cpu-threads 1 -b 5 --normalize 1 "
        "-w 128 -i in -o out --maxi-batch 1000 --maxi-batch-sort src --quiet "
        "--quiet-translation --mini-batch"
    )
    yield "Marian, patched", (4, 8), lambda size: f"{command} {size}"
    yield (
        "Marian, patched, int8",
        (4,),
        lambda size: f"{command} {size} --optimize --gemm-type packed8",
    )


def opennmt() -> Iterator[Decoder]:
    command = (
        f"{PEERS} -m onmt.bin.translate -model model.pt -src in -output out -beam_size 5 "
        "-transforms sentencepiece -src_subword_model spm.de.model -tgt_subword_model spm.en.model "
        "-length_penalty avg -alpha 1.0 -max_length 100 -max_length_ratio 0 -batch_type sents "
        "-batch_size"
    )
    yield "OpenNMT-py", (32, 64, 128), lambda size: f"{command} {size}"
    yield "OpenNMT-py, int8", (64,), lambda size: f"{command} {size} -precision int8"


def joeynmt() -> Iterator[Decoder]:
    def command(size: int) -> str:
        settings = yaml.safe_load(Path("config.yaml").read_text())
        settings["testing"] |= {"batch_size": size, "batch_type": "sentence", "beam_size": 5}
        Path("timed.yaml").write_text(yaml.safe_dump(settings))
        return f"{PEERS} -m joeynmt translate timed.yaml < in > out"

    yield "JoeyNMT", (16, 48), command


def ours() -> Iterator[Decoder]:
    """Yields eager PyTorch and pys2s, which both run the imported model."""
    script = f"PYTHONPATH={Path.cwd()} {sys.executable} -m benchmarks.script in --model imported"
    yield "eager PyTorch", (32, 64), lambda size: f"{script} --batch-size {size} > out"
    for kind in ("float32", "default", "int8"):
        command = f"{sys.executable} -m pys2s translate imported -i in -o out --threads 1"
        command += f" --compute-type {kind}"
        yield f"pys2s {kind}", (0, 0), command.format


def seconds(command: str, lines: list[str]) -> float:
    """Writes the lines to the file `in`, and returns how long the shell command takes."""
    Path("in").write_text("".join(f"{line}\n" for line in lines))
    began = time.perf_counter()
    subprocess.run(command, shell=True, check=True, env=ENVIRONMENT, capture_output=True)
    return time.perf_counter() - began


def rates(
    toolkit: Callable[[], Iterator[Decoder]], shared: Path, pairs: list[list[str]]
) -> dict[str, float]:
    """Prints the table for one toolkit's model, and returns each decoder's sentences a second."""
    decoders = [*toolkit(), *ours()]
    lines, references = pairs
    found: dict[str, float] = {}
    rows = [["decoder", "sentences/s", "speed-up", "BLEU"]]
    home = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        fixture = shared / "fixtures" / toolkit.__name__
        os.chdir(shutil.copytree(fixture, f"{folder}/run", copy_function=shutil.copyfile))
        seconds(f"{sys.executable} -m pys2s convert {toolkit.__name__} . -o imported", [])
        for name, sizes, command in decoders:
            try:
                loading = min(seconds(command(sizes[0]), lines[:1]) for _ in range(2))
            except subprocess.CalledProcessError as error:
                print(f"{name} does not run: {error.stderr.decode()[-400:]}", file=sys.stderr)
                continue
            best, size = min((seconds(command(size), lines), size) for size in sizes)
            found[name] = rate = len(lines) / (best - loading)
            bleu = sacrebleu.corpus_bleu(Path("out").read_text().splitlines(), [references]).score
            cells = [f"{rate:,.0f}", f"{rate / next(iter(found.values())):.1f}×", f"{bleu:.2f}"]
            rows.append([f"{name}, batches of {size}" if size else name, *cells])
        os.chdir(home)
    print(markdown(rows), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="has fixtures/TOOLKIT and data/multi30k")
    parser.add_argument("chart", type=Path, help="where to draw the results")
    arguments = parser.parse_args()
    shared = arguments.shared.resolve()
    sides = read_aligned([shared / f"data/multi30k/test2016.{side}.gz" for side in ("de", "en")])
    order = sorted(range(len(sides[0])), key=lambda i: len(sides[0][i]))
    pairs = [[side[i] for i in order] for side in sides]
    toolkits = {"Marian": marian, "OpenNMT-py": opennmt, "JoeyNMT": joeynmt}
    panels = {f"{name}'s model": rates(each, shared, pairs) for name, each in toolkits.items()}
    title = f"Sentences a second at beam 5, on one core ({instruction_set().upper()})"
    chart.draw(arguments.chart, title, panels)


if __name__ == "__main__":
    main()
