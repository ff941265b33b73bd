"""The arguments that every command which runs a model takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from pys2s.arguments import Settings, fields_from, option
from pys2s.errors import InputError
from pys2s.model.ensemble import Ensemble
from pys2s.model.storage import is_statistical
from pys2s.options import TaskKeywords
from pys2s.translator import Translator

if TYPE_CHECKING:
    from pys2s.tasks.statistical.translator import PhraseTranslator

# A model is named by a string, since a Path would drop the ./ that tells a folder from a Hub id.
ModelName = Annotated[
    str | None,
    typer.Argument(
        help="A model folder or a Hub id; by default bundled, a small French-to-English model."
    ),
]
BeamSize = Annotated[int | None, typer.Option(help="By default 5, or a pretrained model's own.")]
LengthPenalty = Annotated[float | None, typer.Option(help="By default 1, or the model's.")]
NewModel = Annotated[Path, typer.Option("--output", "-o", help="The new model folder.")]
Encoding = Annotated[str, typer.Option(help="The encoding of the text files.")]
OutputFile = Annotated[
    Path | None, typer.Option("--output", "-o", help="By default, standard output.")
]
REVISION_HELP = "A branch, tag or commit of a Hub id."


@fields_from(TaskKeywords)
class TaskOptions(Settings):
    """The flags that tell a pretrained model what to do."""

    @property
    def keywords(self) -> TaskKeywords:
        return cast(TaskKeywords, dict(vars(self)))


@dataclass(frozen=True)
class Runtime:
    """Where and with which other models a model runs. Each field is a command-line flag."""

    device: str = option("cpu", "cpu, cuda, cuda:N, or several such as cuda:0,cuda:1.")
    compute_type: str = option(
        "default", "default or float32; int8 on the CPU; float16 or bfloat16 on CUDA."
    )
    threads: int | None = option(None, "CPU threads; by default, all that are available.")
    ensemble: list[str] | None = option(None, "Another model to average with; may be repeated.")
    lm: str | None = option(None, "A language model to fuse with.")
    revision: str | None = option(None, REVISION_HELP)

    def models(self, model: str | None) -> Ensemble:
        return Ensemble.open([model, *(self.ensemble or ())], self.lm, self.revision)

    def open(self, model: str | None) -> Translator:
        models = self.models(model)
        return Translator(models.members, self.device, self.compute_type, self.threads, models.lm)

    def open_any(self, model: str | None) -> "Translator | PhraseTranslator":
        """Opens a neural model, or a statistical one, which can only translate."""
        if not model or not is_statistical(Path(model)):
            return self.open(model)
        if self != Runtime(threads=self.threads):
            raise InputError("a statistical model runs alone, on the CPU, in one compute type")
        from pys2s.tasks.statistical.translator import PhraseTranslator

        return PhraseTranslator(model, self.threads)
