"""`pys2s convert` and `pys2s info`."""

import dataclasses
import importlib
import importlib.util
from pathlib import Path
from typing import Annotated, Literal

import typer

import pys2s
from pys2s import _native
from pys2s.cli.runtime import REVISION_HELP, ModelName, NewModel, TaskOptions
from pys2s.convert.files import TextFiles
from pys2s.decoding.conventions import conventions_of
from pys2s.devices.hardware import available_cpus, instruction_set
from pys2s.devices.selection import backend_type
from pys2s.engine.plan import describe
from pys2s.graph.passes import optimize
from pys2s.graph.printing import Printer
from pys2s.model.ensemble import AnyModel, Ensemble, count_parameters, open_model
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.model.pretrained import PretrainedModel
from pys2s.model.storage import check_destination
from pys2s.options import parse_options
from pys2s.pretrained.hub import read_licence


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
    model: ModelName = None,
    *,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the model's ops instead, as they run.")
    ] = False,
    device: Annotated[
        Literal["cpu", "cuda"], typer.Option(help="The device that --graph is for.")
    ] = "cpu",
    task: TaskOptions,
    revision: Annotated[str | None, typer.Option(help=REVISION_HELP)] = None,
) -> None:
    """Describe this build of pys2s, and a model."""
    loaded = open_model(model, revision)
    if graph:
        typer.echo(_graph_text(loaded, device))
        return
    facts: dict[str, object] = {
        "version": pys2s.__version__,
        "instruction set": f"{instruction_set()}, of {', '.join(_native.instruction_sets())}",
        "threads": available_cpus(),
        "CUDA kernels": "built" if importlib.util.find_spec("pys2s._cuda") else "not built",
        "model": model or BUNDLED_MODEL,
        "parameters": f"{count_parameters(loaded):,}",
        "source tokenizer": loaded.source_tokenizer and loaded.source_tokenizer.kind,
        "target tokenizer": loaded.target_tokenizer and loaded.target_tokenizer.kind,
    }
    facts |= dataclasses.asdict(loaded.config)
    if isinstance(loaded, PretrainedModel):
        facts |= _pretrained_facts(loaded)
    if task != TaskOptions():
        facts["generation for this task"] = _task_defaults(loaded, task)
    for name, value in facts.items():
        if isinstance(value, dict):
            value = "".join(f"\n  {key}: {setting}" for key, setting in value.items())
            typer.echo(f"{name}:{value}")
        else:
            typer.echo(f"{name}: {value}")


def _pretrained_facts(model: PretrainedModel) -> dict[str, object]:
    """Returns where a pretrained model is, its licence, and its defaults for generation."""
    assert model.folder
    facts = {
        "folder": model.folder,
        "licence": read_licence(model.folder) or "not stated",
        "generation": dataclasses.asdict(model.generation),
    }
    if model.tasks:
        facts["tasks"] = {name: repr(prefix) for name, (prefix, _) in model.tasks.items()}
    return facts


def _task_defaults(model: AnyModel, task: TaskOptions) -> dict[str, object]:
    """Returns the settings that a search gets by default, with these languages or this prefix."""
    conventions = conventions_of(model, parse_options(**task.keywords))
    options, rules = conventions.options, conventions.rules
    return {
        "min_length": rules.min_length,
        "max_length": rules.max_length or "grows with the source",
        "stopping": rules.stopping,
        "beam_size": options.beam_size,
        "length_penalty": options.length_penalty,
        "no_repeat_ngram_size": options.no_repeat_ngram_size,
        "repetition_penalty": options.repetition_penalty,
        "split_sentences": conventions.single_sentences,
        "protect": conventions.single_sentences,
    }


def _graph_text(model: AnyModel, device: str) -> str:
    """Returns the graph as the device would run it. No GPU is needed for that."""
    backend, config = backend_type(device), model.config
    graph = describe(Ensemble((model,)), from_text=config.encoder is not None)
    optimize(graph, backend.selects_rows, backend.largest_table, backend.is_gpu)
    return Printer(graph).text()
