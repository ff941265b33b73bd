"""Registers the commands, and turns a user's mistake into one line."""

import contextlib
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from pys2s import __version__
from pys2s.cli.flags import SingleValueCommand, expand_dataclasses
from pys2s.cli.progress import hide_hub_progress, say
from pys2s.errors import Pys2sError, is_out_of_memory

# Each command, and the module of this package that has its function.
_COMMANDS = {
    "translate": "decode",
    "score": "decode",
    "train": "train",
    "evaluate": "evaluate",
    "analyze": "evaluate",
    "align": "evaluate",
    "caption": "tasks",
    "train-captions": "tasks",
    "transcribe": "tasks",
    "train-speech": "tasks",
    "convert": "models",
    "info": "models",
    "bench": "bench",
}


def build_app(wanted: str | None = None) -> typer.Typer:
    """Returns the command line with the wanted command, or with all if there is no such command.

    Leaving the others out saves importing them and building their flags.
    """
    app = typer.Typer(
        help="Fast inference for encoder-decoder models.",
        callback=_options,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, module in _COMMANDS.items():
        if name == wanted or wanted not in _COMMANDS:
            command = getattr(import_module(f"pys2s.cli.{module}"), name.replace("-", "_"))
            app.command(cls=SingleValueCommand)(expand_dataclasses(command))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"pys2s {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command line, and reports an expected error as one line and an exit status."""
    # As other filters do, end quietly when the reader of our output has gone.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Loading an image network would report its unused classifier.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if sys.stderr is None:
        # Otherwise the next file to be opened would take its place, and get the messages.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        sys.stderr = os.fdopen(2, "w")
    if sys.stdout is None or sys.stdin is None:
        _fail("standard input or output is closed", 1)
    if not sys.stderr.isatty():
        hide_hub_progress()
    arguments = sys.argv[1:] or ["--help"]
    try:
        app = build_app(arguments[0])
        # The modules live until the end, so the garbage collector need not go through them.
        gc.freeze()
        status = app(arguments, prog_name="pys2s", standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        _fail(f"{error.format_message()} (see --help)", 2)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except Pys2sError as error:
        _fail(str(error), 1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _fail("out of memory", 1)
    if status:
        _exit_now(status)


def _fail(message: str, status: int) -> None:
    say(" ".join(message.split()))
    _exit_now(status)


def _exit_now(status: int) -> None:
    """Exits at once, since an orderly exit would wait for batches that nobody wants."""
    with contextlib.suppress(OSError, AttributeError):
        sys.stdout.flush()
    os._exit(status)
