"""What a command shows on the terminal, and keeps for its HTML report."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import typer

from pys2s.errors import InputError, SentenceError
from pys2s.jobs.output import open_output


class Page:
    """Collects a report's sections. `plots` draws figures, or is None without an HTML page."""

    def __init__(self, plots: Any) -> None:
        self.plots = plots
        self.sections: list[Any] = []

    def show(self, section: Any) -> None:
        """Prints a section, and keeps it for the HTML page."""
        from pys2s.evaluation.report import as_text

        separator = "\n" if self.sections else ""
        typer.echo(separator + as_text([section]))
        self.sections.append(section)


@contextmanager
def open_page(path: Path | None, inputs: Sequence[Path], source: Path | None) -> Iterator[Page]:
    """Yields a `Page`, and at the end writes it as HTML to `path`, if there is one.

    The file is opened first, so that no work is wasted if it cannot be written. A sentence's error
    is reported as that of a line of `source`.
    """
    from pys2s.evaluation import report, sections

    page = Page(sections.load_plots() if path else None)
    with ExitStack() as stack:
        stream = stack.enter_context(open_output(path, inputs)) if path else None
        try:
            yield page
        except SentenceError as error:
            raise InputError(f"{source}, line {error.index + 1} {error.problem}") from error
        if stream:
            stream.write(report.as_page(f"pys2s: {inputs[0].name}", page.sections))
