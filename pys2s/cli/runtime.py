"""The arguments that every command which runs a model takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pys2s.arguments import option
from pys2s.errors import InputError
from pys2s.model.ensemble import Ensemble
from pys2s.model.storage import is_statistical
from pys2s.translator import Translator

if TYPE_CHECKING:
    from pys2s.tasks.statistical.translator import PhraseTranslator

ModelFolder = Annotated[
    Path | None,
    typer.Argument(help="A model folder; by default, the bundled French-to-English model."),
]
NewModel = Annotated[Path, typer.Option("--output", "-o", help="The new model folder.")]
Encoding = Annotated[str, typer.Option(help="The encoding of the text files.")]
OutputFile = Annotated[
    Path | None, typer.Option("--output", "-o", help="By default, standard output.")
]


@dataclass(frozen=True)
class Runtime:
    """Where and with which other models a model runs. Each field is a command-line flag."""

    device: str = option("cpu", "cpu, cuda, cuda:N, or several such as cuda:0,cuda:1.")
    compute_type: str = option(
        "default", "default or float32; int8 on the CPU; float16 or bfloat16 on CUDA."
    )
    threads: int | None = option(None, "CPU threads; by default, all that are available.")
    ensemble: list[Path] | None = option(None, "Another model to average with; may be repeated.")
    lm: Path | None = option(None, "A language model to fuse with.")

    def models(self, model: Path | None) -> Ensemble:
        return Ensemble.open([model, *(self.ensemble or ())], self.lm)

    def open(self, model: Path | None) -> Translator:
        models = self.models(model)
        return Translator(models.members, self.device, self.compute_type, self.threads, models.lm)

    def open_any(self, model: Path | None) -> "Translator | PhraseTranslator":
        """Opens a neural model, or a statistical one, which can only translate."""
        if not model or not is_statistical(model):
            return self.open(model)
        if self != Runtime(threads=self.threads):
            raise InputError("a statistical model runs alone, on the CPU, in one compute type")
        from pys2s.tasks.statistical.translator import PhraseTranslator

        return PhraseTranslator(model, self.threads)
