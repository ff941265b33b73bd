"""Translates a file line for line, and goes on where a killed job stopped."""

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
from pys2s.jobs.formats import Format
from pys2s.jobs.journal import Journal, Summary, digest_values
from pys2s.jobs.output import beside, is_stream, open_output
from pys2s.jobs.windows import Window, Windows
from pys2s.options import DecodingOptions
from pys2s.pipeline.stream import PAUSE
from pys2s.text.lines import LineReader, name_of

# An unfinished job that took longer than this is not thrown away unasked.
_WORTH_KEEPING_SECONDS = 60
_HASHED_LINES = 4096


@dataclasses.dataclass(frozen=True)
class Handling:
    encoding: str = option("utf-8", "The input's encoding. Output is always UTF-8.")
    on_error: Literal["stop", "skip"] = option("stop", "With skip, a bad line gives an empty one.")
    resume: bool = option(False, "Go on with an unfinished job for this output.")


class Worker(NamedTuple):
    """What translates, and what its results depend on."""

    windows: Windows
    digest: Callable[[], str]  # of the models
    compute_type: str


class Observer:
    """Hears how a job is going."""

    def read(self, share: float) -> None:
        """How much of the input has been read, if its size is known."""

    def wrote(self, summary: Summary) -> None:
        pass

    def say(self, message: str) -> None:
        pass


def translate_file(
    worker: Worker,
    source: Path | None,
    output: Path | None,
    options: DecodingOptions,
    form: Format,
    handling: Handling,
    observer: Observer,
) -> Summary:
    """`None` is standard input or output."""
    if handling.resume and is_stream(output):
        raise InputError("--resume needs an output file")
    form = form.for_files(source, output)
    record = None if output is None or is_stream(output) else beside(output, ".resume")
    values = (
        vars(form)
        | options.changed()
        | {"compute_type": worker.compute_type, "max_batch_size": None}
    )
    seed = secrets.randbits(63) if options.sampling and options.seed is None else options.seed
    journal = Journal(worker.digest() if record else "", digest_values(values), seed)
    inputs = [source, getattr(options.glossary, "path", source)]
    with open_output(output, inputs, keep=True) as stream:
        job = _Job(source, stream, journal, record, handling, observer)
        if record:
            job.take_over(record)
        options = dataclasses.replace(options, seed=job.journal.seed)
        job.run(lambda lines, first: worker.windows(lines, first, options, form))
    if record:
        record.unlink(missing_ok=True)
    return job.journal.summary


class _Job:
    def __init__(
        self,
        source: Path | None,
        stream: IO[bytes],
        journal: Journal,
        record: Path | None,
        handling: Handling,
        observer: Observer,
    ) -> None:
        self.journal, self._stream, self._record = journal, stream, record
        self._name, self._handling, self._observer = name_of(source), handling, observer
        self._reader = LineReader(source, handling.encoding, observer.read)
        self._lines = itertools.chain.from_iterable(
            block or [PAUSE] for block in self._reader.blocks()
        )
        self._unwritten: collections.deque[Any] = collections.deque()
        self._input_digest, self._output_digest = hashlib.sha256(), hashlib.sha256()

    def take_over(self, record: Path) -> None:
        """Goes on from what an earlier job left, or clears that away."""
        size = self._stream.seek(0, os.SEEK_END)
        saved = Journal.load(record) if size and record.exists() else None
        if saved and self._handling.resume:
            if change := self.journal.change_from(saved) or self._replay(saved):
                raise InputError(
                    f"cannot resume: {change} has changed. To start again, delete {record}"
                )
            self.journal = saved
        elif saved and saved.summary.seconds > _WORTH_KEEPING_SECONDS:
            raise InputError(
                f"an unfinished job has done {saved.summary.lines:,} lines: pass --resume, or "
                f"delete {record}"
            )
        else:
            record.unlink(missing_ok=True)
            if self._handling.resume and (size or record.with_suffix("").exists()):
                self._observer.say("there is no unfinished job to resume: starting from line 1")
        self._stream.truncate(self.journal.output_bytes)
        self._stream.seek(0, os.SEEK_END)

    def run(self, translate: Callable[[Iterator[Any], int], Iterator[Window]]) -> None:
        summary = self.journal.summary
        began = time.perf_counter() - summary.seconds
        for outputs, remarks in translate(self._read(), summary.lines):
            failure = None
            for i, (truncated, unplaced, error) in remarks.items():
                message = f"{self._name}, line {summary.lines + i + 1} {error}"
                if error and self._handling.on_error == "stop":
                    failure, outputs = InputError(message), outputs[:i]
                    break
                if error:
                    self._observer.say(f"skipped: {message}")
                summary.skipped += bool(error)
                summary.truncated += truncated
                summary.unplaced += unplaced
            summary.lines += len(outputs)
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
        for line in self._lines:
            if line is not PAUSE:
                self._unwritten.append(line)
            yield line

    def _write(self, outputs: list[str]) -> None:
        data, journal = "".join(outputs).encode(), self.journal
        self._stream.write(data)
        self._stream.flush()
        lines = [self._unwritten.popleft() for _ in outputs]
        if self._record:
            os.fsync(self._stream.fileno())
            self._hash_input(lines)
            self._output_digest.update(data)
            journal.input_digest = self._input_digest.hexdigest()
            journal.output_digest = self._output_digest.hexdigest()
            journal.output_bytes += len(data)
            journal.save(self._record)
        self._observer.wrote(journal.summary)

    def _replay(self, saved: Journal) -> str | None:
        """Reads past what the saved job did. Returns what is not as it was then."""
        lines = itertools.islice(
            (line for line in self._lines if line is not PAUSE), saved.summary.lines
        )
        while block := list(itertools.islice(lines, _HASHED_LINES)):
            self._hash_input(block)
        if self._input_digest.hexdigest() != saved.input_digest:
            return f"the input, within its first {saved.summary.lines:,} lines,"
        self._stream.seek(0)
        while data := self._stream.read(min(1 << 20, saved.output_bytes - self._stream.tell())):
            self._output_digest.update(data)
        return (
            None if self._output_digest.hexdigest() == saved.output_digest else "the partial output"
        )

    def _hash_input(self, lines: list[Any]) -> None:
        self._input_digest.update(
            ("\n".join(map(str, lines)) + "\n").encode(errors="surrogatepass")
        )
