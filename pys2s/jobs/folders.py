"""Translates several files into a folder, each under its own name."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from pys2s.errors import InputError
from pys2s.formats.choice import Format
from pys2s.jobs.journal import Summary, digest_values
from pys2s.jobs.output import check_not_an_input
from pys2s.jobs.translation import JobOptions, Observer, Worker, settings_digests, translate_file
from pys2s.options import DecodingOptions

# Has a line for each finished file, until all are.
_FINISHED_FILES = ".pys2s.resume"


def plan_files(sources: Sequence[Path], folder: Path | None, form: Format) -> dict[Path, Path]:
    """Returns the source of each output. Raises if any of them cannot be translated."""
    if folder is None or folder.is_file():
        raise InputError(
            "several inputs, or a folder, need a folder for the output: pass -o FOLDER"
        )
    plan: dict[Path, Path] = {}
    for given in sources:
        given.stat()  # A missing file is reported before any work.
        for source in _files_in(given, folder) if given.is_dir() else [given]:
            output = folder / (source.relative_to(given) if given.is_dir() else source.name)
            if plan.setdefault(output, source) != source:
                raise InputError(f"both {plan[output]} and {source} would be written to {output}")
    if not plan:
        raise InputError(f"{sources[0]} has no files to translate")
    inputs = {source.resolve() for source in plan.values()}
    for output, source in plan.items():
        form.for_files(source, output)
        check_not_an_input(output, [output if output.resolve() in inputs else source])
    return plan


def translate_files(
    worker: Worker,
    plan: dict[Path, Path],
    folder: Path,
    options: DecodingOptions,
    form: Format,
    handling: JobOptions,
    observer: Observer,
) -> Iterator[tuple[Path, Summary]]:
    """Translates the files in turn, and yields each one's summary.

    With `resume`, a finished file is passed over unless it, its output or a setting has changed.
    """
    worker = worker._replace(digest=functools.cache(worker.digest))
    settings = (worker.digest(), settings_digests(worker, options, form), handling.encoding)
    journal = folder / _FINISHED_FILES
    finished = _read_finished(journal) if handling.resume and journal.exists() else {}

    def identity(source: Path, output: Path) -> str:
        versions = [(path.stat().st_size, path.stat().st_mtime_ns) for path in (source, output)]
        return digest_values({"file": (settings, str(output.relative_to(folder)), versions)})[
            "file"
        ]

    for output, source in plan.items():
        if output.exists() and (earlier := finished.get(identity(source, output))):
            yield source, earlier
            continue
        output.parent.mkdir(parents=True, exist_ok=True)
        summary = translate_file(worker, source, output, options, form, handling, observer)
        with journal.open("a") as stream:
            print(json.dumps([identity(source, output), vars(summary)]), file=stream)
        yield source, summary
    journal.unlink(missing_ok=True)


def _files_in(folder: Path, output_folder: Path) -> list[Path]:
    """Returns a folder's files at any depth, less hidden ones and an output folder inside it."""
    if link := next((p for p in folder.rglob("*") if p.is_symlink() and p.is_dir()), None):
        raise InputError(f"{link} is a link to a folder: translate that folder on its own")
    written = output_folder.resolve()
    has_output_inside = folder.resolve() in written.parents
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not (has_output_inside and written in path.resolve().parents)
    ]


def _read_finished(journal: Path) -> dict[str, Summary]:
    finished = {}
    for line in journal.read_text().splitlines():
        try:
            identity, counts = json.loads(line)
        except ValueError:
            continue  # A kill cut this line short, so its file is translated again.
        finished[identity] = Summary(**counts)
    return finished
