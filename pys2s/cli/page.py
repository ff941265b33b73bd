"""What a command shows on the terminal, and keeps for its HTML report."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import typer

from pys2s.errors import InputError, SentenceError
from pys2s.jobs.output import open_output


class Page:
    def __init__(self, plots: Any) -> None:
        self.plots = plots
        self.sections: list[Any] = []

    def show(self, section: Any) -> None:
        from pys2s.evaluation.report import as_text

        typer.echo("\n" * bool(self.sections) + as_text([section]))
        self.sections.append(section)


@contextmanager
def open_page(path: Path | None, inputs: Sequence[Path], source: Path | None) -> Iterator[Page]:
    """Opened before the work, so that a page which cannot be written costs none."""
    from pys2s.evaluation import report, sections

    page = Page(path and sections.load_plots())
    with ExitStack() as stack:
        stream = path and stack.enter_context(open_output(path, inputs))
        try:
            yield page
        except SentenceError as error:
            raise InputError(f"{source}, line {error.index + 1} {error.problem}") from error
        if stream:
            stream.write(report.as_page(f"pys2s: {inputs[0].name}", page.sections))
