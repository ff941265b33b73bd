"""Shows on standard error how a long command is going."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pys2s.jobs.journal import Summary
from pys2s.jobs.translation import Observer


def say(message: object) -> None:
    """Prints a message on standard error."""
    # A message that cannot be shown is no reason to stop the work.
    with suppress(OSError):
        print(f"pys2s: {message}", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Callable[..., Any]]:
    """Yields a function that updates a bar's `description`, `completed` and `total`.

    The bar is drawn only on a terminal.
    """
    if not (wanted and sys.stderr.isatty()):
        yield lambda **_: None
        return
    from rich import console, progress

    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn())
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *columns,
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda **changes: bar.update(task, **changes)


def hide_hub_progress() -> None:
    """Turns off the bars of huggingface_hub and transformers. Call it before importing them."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


class JobProgress(Observer):
    """Shows a file job's progress on a bar, and prints its messages."""

    def __init__(self, update: Callable[..., Any]) -> None:
        self._update = update

    def read(self, share: float) -> None:
        self._update(completed=share, total=1)

    def wrote(self, summary: Summary) -> None:
        self._update(
            description=f"{summary.lines:,} lines, {summary.lines / summary.seconds:,.0f}/s"
        )

    def say(self, message: str) -> None:
        say(message)
