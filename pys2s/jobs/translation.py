"""Translates a file line for line, and resumes where a killed job stopped."""

import collections
import dataclasses
import hashlib
import itertools
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from pys2s.arguments import option
from pys2s.errors import InputError, Pys2sError
from pys2s.formats.choice import Format
from pys2s.formats.records import Verbatim
from pys2s.jobs.journal import Journal, Summary, digest_values
from pys2s.jobs.output import is_stream, open_output, side_file
from pys2s.jobs.windows import Window, Windows
from pys2s.options import DecodingOptions
from pys2s.text.lines import PAUSE
from pys2s.text.reader import Reader

# An unfinished job that took longer than this is not thrown away unasked.
_WORTH_KEEPING_SECONDS = 60
_HASHED_LINES = 4096


@dataclasses.dataclass(frozen=True)
class JobOptions:
    """How a job reads its input and treats failures. Each field is a command-line flag."""

    encoding: str = option("utf-8", "The input's encoding. Output is always UTF-8.")
    on_error: Literal["stop", "skip"] = option(
        "stop", "With skip, a bad line is left untranslated."
    )
    resume: bool = option(False, "Go on with an unfinished job for this output.")


class Worker(NamedTuple):
    """A function that translates windows of lines, and what else its results depend on."""

    windows: Windows
    digest: Callable[[], str]  # of the models
    compute_type: str


class Observer:
    """Receives a job's progress. By default, it ignores it."""

    def read(self, share: float) -> None:
        """Is called with the share of the input that has been read, if its size is known."""

    def wrote(self, summary: Summary) -> None:
        """Is called after each window of output is written."""

    def say(self, message: str) -> None:
        """Is called with a message for the user."""


def translate_file(
    worker: Worker,
    source: Path | None,
    output: Path | None,
    options: DecodingOptions,
    form: Format,
    handling: JobOptions,
    observer: Observer,
) -> Summary:
    """Translates `source` into `output`. `None` is standard input or output."""
    if handling.resume and is_stream(output):
        raise InputError("--resume needs an output file")
    form = form.for_files(source, output)
    convert = form.conversion(source, options)
    if convert and is_stream(output):
        raise InputError("Parquet needs an output file, or else --output-format text")
    journal_path = None if output is None or is_stream(output) else side_file(output, ".resume")
    seed = secrets.randbits(63) if options.sampling and options.seed is None else options.seed
    journal = Journal(
        worker.digest() if journal_path else "", settings_digests(worker, options, form), seed
    )
    inputs = [source, getattr(options.glossary, "path", source)]
    with open_output(output, inputs, keep=True, convert=convert) as stream:
        reader = Reader(source, handling.encoding, observer.read)
        job = _Job(
            reader, form.records(reader, options), stream, journal, journal_path, handling, observer
        )
        if journal_path:
            job.resume_or_reset(journal_path)
        options = options.updated(seed=job.journal.seed)
        job.run(lambda lines, first: worker.windows(lines, first, options, form))
    if journal_path:
        journal_path.unlink(missing_ok=True)
    return job.journal.summary


def settings_digests(worker: Worker, options: DecodingOptions, form: Format) -> dict[str, str]:
    """Returns a short hash of each setting that a job's output depends on."""
    overruled = {"compute_type": worker.compute_type, "max_batch_size": None}
    return digest_values(vars(form) | options.identity() | overruled)


class _Job:
    """One run over a file: reads lines, writes their output, and keeps the journal up to date."""

    def __init__(
        self,
        reader: Reader,
        records: Iterator[Any],
        stream: IO[bytes],
        journal: Journal,
        journal_path: Path | None,
        handling: JobOptions,
        observer: Observer,
    ) -> None:
        self.journal = journal
        self._journal_path = journal_path
        self._stream = stream
        self._name = reader.name
        self._handling = handling
        self._observer = observer
        self._reader = reader
        self._lines = records
        self._unwritten: collections.deque[Any] = collections.deque()
        self._input_digest, self._output_digest = hashlib.sha256(), hashlib.sha256()

    def resume_or_reset(self, journal_path: Path) -> None:
        """Continues from an earlier job's journal and partial output, or discards them."""
        size = self._stream.seek(0, os.SEEK_END)
        saved = Journal.load(journal_path) if size and journal_path.exists() else None
        if saved and self._handling.resume:
            if change := self.journal.change_from(saved) or self._verify_progress(saved):
                raise InputError(
                    f"cannot resume: {change} has changed. To start again, delete {journal_path}"
                )
            self.journal = saved
        elif saved and saved.summary.seconds > _WORTH_KEEPING_SECONDS:
            raise InputError(
                f"an unfinished job has done {saved.summary.lines:,} lines: pass --resume, or "
                f"delete {journal_path}"
            )
        else:
            journal_path.unlink(missing_ok=True)
            if self._handling.resume and (size or journal_path.with_suffix("").exists()):
                self._observer.say("there is no unfinished job to resume: starting from line 1")
        self._stream.truncate(self.journal.output_bytes)
        self._stream.seek(0, os.SEEK_END)

    def run(self, translate: Callable[[Iterator[Any], int], Iterator[Window]]) -> None:
        """Translates and writes the remaining lines. `translate` also gets their start index."""
        summary = self.journal.summary
        began = time.perf_counter() - summary.seconds
        for outputs, issues in translate(self._read(), self.journal.records):
            failure = None
            for i, (truncated, unplaced, error) in issues.items():
                line = getattr(self._unwritten[i], "line", self.journal.records + i + 1)
                message = f"{self._name}, line {line} {error}"
                if error and self._handling.on_error == "stop":
                    failure = InputError(message)
                    outputs = outputs[:i]
                    break
                if error:
                    self._observer.say(f"skipped: {message}")
                    summary.skipped += 1
                summary.count(line, truncated, unplaced)
            summary.seconds = time.perf_counter() - began
            if outputs:
                self._write(outputs)
            if failure:
                raise failure
        self._check_complete()

    def _check_complete(self) -> None:
        """Raises unless the whole input was read, and every line of it has been written."""
        if self._unwritten or not self._reader.finished:
            raise Pys2sError(
                f"the job stopped after {self.journal.summary.lines:,} lines, before the end of "
                f"{self._name}; it was probably out of memory"
            )
        self._reader.check_unchanged()

    def _read(self) -> Iterator[Any]:
        """Yields the input's lines, and keeps each until its output is written."""
        for line in self._lines:
            if line is not PAUSE:
                self._unwritten.append(line)
            yield line

    def _write(self, outputs: list[str]) -> None:
        """Appends a window's output, and then saves the journal if there is one."""
        journal = self.journal
        data = "".join(outputs).encode()
        self._stream.write(data)
        self._stream.flush()
        lines = [self._unwritten.popleft() for _ in outputs]
        journal.records += len(lines)
        journal.summary.lines += sum(type(line) is not Verbatim for line in lines)
        if self._journal_path:
            os.fsync(self._stream.fileno())
            self._hash_input(lines)
            self._output_digest.update(data)
            journal.input_digest = self._input_digest.hexdigest()
            journal.output_digest = self._output_digest.hexdigest()
            journal.output_bytes += len(data)
            journal.save(self._journal_path)
        self._observer.wrote(journal.summary)

    def _verify_progress(self, saved: Journal) -> str | None:
        """Reads past the saved job's input and output. Returns which has changed, or None."""
        lines = itertools.islice((line for line in self._lines if line is not PAUSE), saved.records)
        while block := list(itertools.islice(lines, _HASHED_LINES)):
            self._hash_input(block)
        if self._input_digest.hexdigest() != saved.input_digest:
            return f"the input or its encoding, within its first {saved.summary.lines:,} lines,"
        self._stream.seek(0)
        while data := self._stream.read(min(1 << 20, saved.output_bytes - self._stream.tell())):
            self._output_digest.update(data)
        if self._output_digest.hexdigest() != saved.output_digest:
            return "the partial output"
        return None

    def _hash_input(self, lines: list[Any]) -> None:
        self._input_digest.update(
            ("\n".join(map(str, lines)) + "\n").encode(errors="surrogatepass")
        )
