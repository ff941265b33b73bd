"""Translates on a Ray cluster, with one model in each worker. Ray schedules and retries."""

import collections
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Unpack

from pys2s.decoding.conventions import conventions_of
from pys2s.decoding.search_options import has_per_line_options
from pys2s.errors import DeviceError, InputError, Pys2sError
from pys2s.extras import needs_extra
from pys2s.formats.choice import Format
from pys2s.jobs.translation import Worker
from pys2s.jobs.windows import Window, render_windows
from pys2s.model.ensemble import Ensemble
from pys2s.options import DecodingKeywords, DecodingOptions, parse_options
from pys2s.pipeline.stream import fill_window
from pys2s.translator import ModelLike, OnError, Translator

with needs_extra("ray"):
    import pyarrow
    import ray
    import ray.data

# A batch that kills this many workers in turn is the batch's fault.
MAX_RETRIES = 3
_BATCH_LINES = {"cpu": 1024, "cuda": 16384}


class _WorkerSpec(NamedTuple):
    """What a worker needs to make its translator. The models travel through Ray, not as files."""

    models: Any
    device: str
    compute_type: str
    threads: int

    @classmethod
    def share(cls, models: Ensemble, device: str, compute_type: str, threads: int) -> "_WorkerSpec":
        """Puts the models in Ray's object store, and checks that a worker fits the cluster."""
        if device not in _BATCH_LINES:
            raise InputError(
                f"on Ray, device is cpu or cuda, not {device!r}: Ray hands out the GPUs"
            )
        spec = cls(ray.put(models), device, compute_type, threads)
        if not spec.capacity():
            raise DeviceError(f"the Ray cluster has no room for a worker with {spec.resources()}")
        return spec

    def resources(self) -> dict[str, Any]:
        return {"num_cpus": self.threads, "num_gpus": int(self.device == "cuda")}

    def capacity(self) -> int:
        """Returns how many workers the cluster has room for."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = [node.get("CPU", 0) // self.threads for node in nodes]
        gpus = [node.get("GPU", 0) for node in nodes] if self.device == "cuda" else cpus
        return int(sum(map(min, cpus, gpus)))

    def open(self) -> Translator:
        """Returns this process's translator, which is made on first use."""
        if self not in _opened:
            models = ray.get(self.models)
            _opened.clear()
            _opened[self] = Translator(models.members, *self[1:], lm=models.lm)
        return _opened[self]


_opened: dict[_WorkerSpec, Translator] = {}


def translate_dataset(
    dataset: ray.data.Dataset,
    model: ModelLike | Sequence[ModelLike] | None = None,
    column: str = "text",
    output_column: str = "translation",
    *,
    device: str = "cpu",
    compute_type: str = "default",
    threads: int = 1,
    workers: int | None = None,
    lm: ModelLike | None = None,
    revision: str | None = None,
    on_error: OnError = "stop",
    **options: Unpack[DecodingKeywords],
) -> ray.data.Dataset:
    """Returns the dataset with a column of translations, in the same order.

    A null stays null. With `on_error="skip"`, a row that cannot be translated gets a null too.
    """
    settings = parse_options(**options)
    if settings.seed is not None or has_per_line_options(settings):
        raise InputError(
            "a dataset's rows have no numbers, which a seed or a list by sentence needs"
        )
    models = Ensemble.open(model, lm, revision)
    # A wrong language is reported here, and not by every worker.
    conventions_of(models.first, settings)
    spec = _WorkerSpec.share(models, device, compute_type, threads)
    translated = dataset.map_batches(
        _BatchTranslator,
        fn_constructor_args=(spec, column, output_column, on_error, dict(settings.changed())),
        batch_format="pyarrow",
        batch_size=_BATCH_LINES[device],
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers or spec.capacity()),
        max_restarts=MAX_RETRIES,
        max_task_retries=MAX_RETRIES,
        **spec.resources(),
    )
    translated.context.execution_options.preserve_order = True
    return translated


class _BatchTranslator:
    """The Ray actor that appends translations to each Arrow table."""

    def __init__(
        self,
        spec: _WorkerSpec,
        column: str,
        output_column: str,
        on_error: Any,
        options: dict[str, Any],
    ) -> None:
        self._spec, self._column, self._output_column = spec, column, output_column
        self._options = options | {"on_error": on_error}

    def __call__(self, table: Any) -> Any:
        if self._column not in table.column_names or self._output_column in table.column_names:
            raise InputError(
                f"the dataset needs a column {self._column!r}, and none called "
                f"{self._output_column!r}"
            )
        lines = table[self._column].to_pylist()
        results = self._spec.open().translate_iterable(
            ["" if line is None else line for line in lines], **self._options
        )
        texts = [
            None if line is None or result.error else result.text
            for line, result in zip(lines, results, strict=True)
        ]
        return table.append_column(self._output_column, pyarrow.array(texts, pyarrow.string()))


@contextmanager
def cluster_worker(
    address: str, models: Ensemble, device: str, compute_type: str, threads: int
) -> Iterator[Worker]:
    """Connects to Ray, and yields a `Worker` that translates a file job's lines there.

    Reading, ordering and the journal stay in the calling process.
    """
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise DeviceError(f"cannot reach Ray at {address}: {error}") from error
    try:
        spec = _WorkerSpec.share(models, device, compute_type, threads)
        yield Worker(lambda *job: _translate_on_cluster(spec, *job), models.digest, compute_type)
    finally:
        ray.shutdown()


def _translate_on_cluster(
    spec: _WorkerSpec, lines: Iterable[Any], first_line: int, options: DecodingOptions, form: Format
) -> Iterator[Window]:
    """Sends batches of lines to Ray tasks, and yields their results in order."""
    # Without max_calls=0, Ray ends a GPU worker after each task, and its model with it.
    task = ray.remote(max_retries=MAX_RETRIES, max_calls=0, **spec.resources())(_translate_lines)
    running: collections.deque[Any] = collections.deque()
    source = iter(lines)
    shared = ray.put(options)
    most_running = 3 * spec.capacity()
    ended = False
    size = max(1, _BATCH_LINES[spec.device] // options.samples)
    while not ended:
        window: list[Any] = []
        ended, paused = fill_window(window, source, size)
        if window:
            running.append(task.remote(spec, window, first_line, shared, form))
            first_line += len(window)
        while len(running) > (0 if ended or paused else most_running):
            yield from _result(running.popleft())


def _translate_lines(spec: _WorkerSpec, *job: Any) -> list[Window]:
    return list(render_windows(spec.open().open_text, *job))


def _result(task: Any) -> list[Window]:
    """Waits for a task, and turns Ray's errors into ours."""
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, Pys2sError):
            raise cause from None
        raise DeviceError(f"Ray gave up on a batch: {error}") from error
