"""`pys2s convert` and `pys2s info`."""

import dataclasses
import importlib
import importlib.util
from pathlib import Path
from typing import Annotated, Literal

import typer

import pys2s
from pys2s import _native
from pys2s.cli.runtime import ModelFolder, NewModel
from pys2s.convert.files import TextFiles
from pys2s.devices.hardware import available_cpus, instruction_set
from pys2s.devices.selection import backend_type
from pys2s.engine.plan import describe
from pys2s.graph.passes import optimize
from pys2s.graph.printing import Printer
from pys2s.model.ensemble import Ensemble
from pys2s.model.folder import BUNDLED_MODEL, Model
from pys2s.model.storage import check_destination


def convert(
    toolkit: Literal["joeynmt", "opennmt", "marian"],
    checkpoint: Annotated[Path, typer.Argument(help="Its model folder, or a checkpoint in one.")],
    output: NewModel,
    files: TextFiles,
) -> None:
    """Import another toolkit's model."""
    check_destination(output)
    importlib.import_module(f"pys2s.convert.{toolkit}").convert(checkpoint, files).save(output)
    typer.echo(f"saved {output}", err=True)


def info(
    model: ModelFolder = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the model's ops instead, as they run.")
    ] = False,
    device: Annotated[
        Literal["cpu", "cuda"], typer.Option(help="The device that --graph is for.")
    ] = "cpu",
) -> None:
    """Describe this build of pys2s, and a model."""
    folder = model or BUNDLED_MODEL
    loaded = Model.load(folder)
    if graph:
        typer.echo(_graph_text(loaded, device))
        return
    facts = {
        "version": pys2s.__version__,
        "instruction set": f"{instruction_set()}, of {', '.join(_native.instruction_sets())}",
        "threads": available_cpus(),
        "CUDA kernels": "built" if importlib.util.find_spec("pys2s._cuda") else "not built",
        "model": folder,
        "parameters": f"{sum(array.size for array in loaded.weights.values()):,}",
        "source tokenizer": loaded.source_tokenizer and loaded.source_tokenizer.kind,
        "target tokenizer": loaded.target_tokenizer and loaded.target_tokenizer.kind,
    }
    for name, value in (facts | dataclasses.asdict(loaded.config)).items():
        if isinstance(value, dict):
            value = "".join(f"\n  {key}: {setting}" for key, setting in value.items())
            typer.echo(f"{name}:{value}")
        else:
            typer.echo(f"{name}: {value}")


def _graph_text(model: Model, device: str) -> str:
    """Returns the graph as the device would run it. No GPU is needed for that."""
    backend, config = backend_type(device), model.config
    graph = describe(Ensemble((model,)), from_text=config.encoder is not None)
    optimize(graph, backend.selects_rows, backend.largest_table)
    return Printer(graph).text()
