"""The arguments that every command which runs a model takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from pys2s.options import option
from pys2s.translator import Translator

ModelFolder = Annotated[
    Path | None,
    typer.Argument(help="A model folder; by default, the bundled French-to-English model."),
]
OutputFile = Annotated[
    Path | None, typer.Option("--output", "-o", help="By default, standard output.")
]


@dataclass(frozen=True)
class Runtime:
    device: str = option("cpu", "cpu, cuda or cuda:N.")
    compute_type: str = option(
        "default", "default or float32; int8 on the CPU; float16 or bfloat16 on CUDA."
    )
    threads: int | None = option(None, "CPU threads; by default, all that are available.")

    def open(self, model: Path | None) -> Translator:
        return Translator(model, self.device, self.compute_type, self.threads)
