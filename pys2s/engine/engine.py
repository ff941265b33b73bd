"""Spreads jobs over worker threads, each with a workspace of its own and shared weights."""

import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any

from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Backend
from pys2s.engine.batching import split_into_batches
from pys2s.engine.request import Generated, Mode, NativeHypotheses, Request
from pys2s.engine.workers import Workers
from pys2s.engine.workspace import Workspace
from pys2s.errors import DeviceError, ModelError
from pys2s.model.ensemble import Ensemble

# Turns the hypotheses of a batch's sentences into one result for each.
Finish = Callable[[list[NativeHypotheses]], list[Any]]

_SMALLEST_WORKSPACE = BatchShape(
    sentences=1, source_tokens=128, longest_source=128, steps=512, attention=0, longest_limit=128
)
_SPARE_WORKSPACES = 3


class _Process:
    """What must not cross a fork: threads, locks, and buffers that a thread may be using."""

    def __init__(self, backends: list[Backend], inherited: object = None) -> None:
        # Kept, because freeing the parent's workspaces would call CUDA.
        self._inherited = inherited
        self.pid = os.getpid()
        self.workers = Workers(sum(backend.workers for backend in backends))
        self.lock, self.building = threading.Lock(), threading.Lock()
        # For each device.
        self.idle: list[list[Workspace]] = [[] for _ in backends]
        self.running = [0] * len(backends)


class Engine:
    """Every device has its own copy of the weights. A batch goes to the least busy one."""

    def __init__(self, models: Ensemble, backends: list[Backend]) -> None:
        self.models, self.backends, self.backend = models, backends, backends[0]
        self.workers = sum(backend.workers for backend in backends)
        self._packed: list[dict[Any, dict[str, Any]]] = [{} for _ in backends]
        self._process = _Process(backends)
        self._rows_that_fit = 1 << 20

    def batch_size(self, beam_size: int, max_batch_size: int | None) -> int:
        best = self.backend.batch_size(self.models.first.config.decoder.vocab_size, beam_size)
        return max(1, min(max_batch_size or best, self._rows_that_fit // beam_size))

    def submit(
        self,
        request: Request,
        finish: Finish,
        max_batch_size: int | None,
        wait: bool = True,
        share: bool = True,
    ) -> Callable[[], list[Any]]:
        """Starts a job, and returns a function that gives its results in order.

        The caller's own thread does the work if it is the only worker, or is going to `wait` for a
        single batch. Without `share`, a small job stays one batch though workers are idle. The work
        stops if the function is interrupted, or dropped before it is called.
        """
        process, count, workers = self._own_process(), len(request.search.lengths), self.workers
        if count <= 1:
            return lambda: finish(self._run(request, alone=True)) if count else []
        most = self.batch_size(request.mode.rules.beam_size, max_batch_size)
        if self.backend.splits_small_requests and share:
            most = min(most, -(-count // workers))
        batches = list(split_into_batches(request, most))

        abandoned = threading.Event()
        futures: list[Future[list[Any]]] = []

        def work(indices: list[int]) -> list[Any]:
            if abandoned.is_set():
                raise CancelledError
            return finish(self._run(request.select(indices), len(batches) == 1, abandoned))

        def collect() -> list[Any]:
            # A forked child has none of the threads that the batches were given to.
            on_threads = futures and process.pid == os.getpid()
            ordered: list[Any] = [None] * count
            try:
                for number, indices in enumerate(batches):
                    results = futures[number].result() if on_threads else work(indices)
                    for index, result in zip(indices, results, strict=True):
                        ordered[index] = result
            except BaseException:
                abandoned.set()
                raise
            return ordered

        inline = workers == 1 or (wait and len(batches) == 1)
        if not inline and process.workers.start():
            weakref.finalize(collect, abandoned.set).atexit = False
            futures += [process.workers.submit(functools.partial(work, each)) for each in batches]
        return collect

    def generate(self, request: Request) -> Iterator[Generated]:
        size = request.size()
        with self._workspace(request.mode, size) as (workspace, _):
            yield from workspace.generate(request, size)

    def _own_process(self) -> _Process:
        if self._process.pid != os.getpid():
            self._process = _Process(self.backends, self._process)
        return self._process

    def _run(
        self, request: Request, alone: bool, abandoned: threading.Event | None = None
    ) -> list[NativeHypotheses]:
        """Out of memory, halves the batch and goes on."""
        size = request.size()
        try:
            with self._workspace(request.mode, size) as (workspace, idle):
                return workspace.run(request, size, alone and idle, abandoned)
        except self.backend.out_of_memory as error:
            if size.sentences == 1:
                raise DeviceError(
                    "out of memory on a single sentence: lower the beam size or the length limit"
                ) from error
        half, workspace = size.sentences // 2, None  # type: ignore[assignment]
        with self._process.lock:
            self._process.idle = [[] for _ in self.backends]
            self._rows_that_fit = min(self._rows_that_fit, half * request.mode.rules.beam_size)
        halves = (range(half), range(half, size.sentences))
        return [
            result
            for part in halves
            for result in self._run(request.select(part), alone, abandoned)
        ]

    @contextmanager
    def _workspace(self, mode: Mode, size: BatchShape) -> Iterator[tuple[Workspace, bool]]:
        """Also says whether nothing else is running. One that is left midway is not used again."""
        process = self._own_process()
        with process.lock:
            device = process.running.index(min(process.running))
            workspace = _take(process.idle[device], mode)
            process.running[device] += 1
            idle = sum(process.running) == 1
        backend = self.backends[device]
        try:
            if not workspace or any(map(operator.gt, size, workspace.capacity)):
                capacity = _grow(workspace.capacity if workspace else _SMALLEST_WORKSPACE, size)
                workspace = None  # frees the old buffers first
                with process.building:
                    workspace = Workspace(
                        self.models, backend, self._packed[device], mode, capacity
                    )
            yield workspace, idle
        except FloatingPointError as error:
            raise ModelError(f"{error}: its values overflow {backend.description}") from error
        finally:
            if process.pid != os.getpid():
                # Forked during a paused search, perhaps while another thread held the lock.
                process.lock = threading.Lock()
            with process.lock:
                process.running[device] -= 1
        with process.lock:
            process.idle[device].append(workspace)
            del process.idle[device][: -(backend.workers + _SPARE_WORKSPACES)]


def _take(idle: list[Workspace], mode: Mode) -> Workspace | None:
    for index in range(len(idle) - 1, -1, -1):
        if idle[index].mode == mode:
            return idle.pop(index)
    return None


def _grow(capacity: BatchShape, size: BatchShape) -> BatchShape:
    """Powers of two, so that a workspace is rebuilt only a few times."""
    return BatchShape(
        *(
            old if new <= old else 1 << (new - 1).bit_length()
            for old, new in zip(capacity, size, strict=True)
        )
    )
