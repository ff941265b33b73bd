"""Spreads jobs over worker threads, each with a workspace of its own and shared weights."""

import operator
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pys2s.engine.backend import Backend, Size
from pys2s.engine.batching import split_job
from pys2s.engine.plan import Mode, Plan
from pys2s.engine.workspace import Found, Job, Workspace
from pys2s.errors import DeviceError, ModelError
from pys2s.model.folder import Model

# Turns the hypotheses of a batch's sentences into one result for each.
Finish = Callable[[list[Found]], list[Any]]

_SMALLEST_WORKSPACE = Size(
    sentences=1, source_tokens=128, longest_source=128, steps=512, attention=0
)
_SPARE_WORKSPACES = 3


class _Process:
    """What must not cross a fork: threads, locks, and buffers that a thread may be using."""

    def __init__(self, workers: int, inherited: object = None) -> None:
        # Kept, because freeing the parent's workspaces would call CUDA.
        self._inherited = inherited
        self.pid = os.getpid()
        self.pool = ThreadPoolExecutor(workers, "pys2s")
        self.lock, self.building = threading.Lock(), threading.Lock()
        self.idle: list[Workspace] = []
        self.running = 0


class Engine:
    def __init__(self, model: Model, backend: Backend) -> None:
        self._model, self.backend = model, backend
        self._packed: dict[str, Any] = {}
        self._process = _Process(backend.workers)
        self._rows_that_fit = 1 << 20

    def batch_size(self, beam_size: int, max_batch_size: int | None) -> int:
        best = self.backend.batch_size(self._model.config.decoder.vocab_size, beam_size)
        return max(1, min(max_batch_size or best, self._rows_that_fit // beam_size))

    def submit(
        self, job: Job, finish: Finish, max_batch_size: int | None, wait: bool = True
    ) -> Callable[[], list[Any]]:
        """Starts a job, and returns a function that gives its results in order.

        The caller's own thread does the work if it is the only worker, or is going to `wait` for a
        single batch.
        """
        if self._process.pid != os.getpid():
            self._process = _Process(self.backend.workers, self._process)
        count, workers = len(job.sources), self.backend.workers
        if count <= 1:
            return lambda: finish(self._run(job, alone=True)) if count else []
        most = self.batch_size(job.mode.beam_size, max_batch_size)
        if self.backend.shares_small_jobs:
            most = min(most, -(-count // workers))
        batches = list(split_job(job, most))

        def work(indices: list[int]) -> list[Any]:
            return finish(self._run(job.select(indices), alone=len(batches) == 1))

        inline = workers == 1 or (wait and len(batches) == 1)
        # `Executor.map` cancels the batches that have not begun if its reader is interrupted.
        finished = map(work, batches) if inline else self._process.pool.map(work, batches)

        def collect() -> list[Any]:
            ordered: list[Any] = [None] * count
            for indices, results in zip(batches, finished, strict=True):
                for index, result in zip(indices, results, strict=True):
                    ordered[index] = result
            return ordered

        return collect

    def _run(self, job: Job, alone: bool) -> list[Found]:
        """Out of memory, halves the batch and goes on."""
        size = job.size()
        try:
            return self._run_whole(job, size, alone)
        except FloatingPointError as error:
            raise ModelError(f"{error}: its values overflow {self.backend.description}") from error
        except self.backend.out_of_memory as error:
            if size.sentences == 1:
                raise DeviceError(
                    "out of memory on a single sentence: lower the beam size or the length limit"
                ) from error
        half = size.sentences // 2
        with self._process.lock:
            self._process.idle.clear()
            self._rows_that_fit = min(self._rows_that_fit, half * job.mode.beam_size)
        halves = (range(half), range(half, size.sentences))
        return [result for part in halves for result in self._run(job.select(part), alone)]

    def _run_whole(self, job: Job, size: Size, alone: bool) -> list[Found]:
        process = self._process
        with process.lock:
            workspace = _take(process.idle, job.mode)
            process.running += 1
            alone = alone and process.running == 1
        try:
            if not workspace or any(map(operator.gt, size, workspace.capacity)):
                capacity = _grow(workspace.capacity if workspace else _SMALLEST_WORKSPACE, size)
                workspace = None  # frees the old buffers first
                with process.building:
                    workspace = Workspace(
                        Plan(self._model, self.backend, self._packed, job.mode, capacity)
                    )
            results = workspace.run(job, size, alone)
        finally:
            with process.lock:
                process.running -= 1
        with process.lock:
            process.idle.append(workspace)
            del process.idle[: -(self.backend.workers + _SPARE_WORKSPACES)]
        return results


def _take(idle: list[Workspace], mode: Mode) -> Workspace | None:
    for index in range(len(idle) - 1, -1, -1):
        if idle[index].mode == mode:
            return idle.pop(index)
    return None


def _grow(capacity: Size, size: Size) -> Size:
    """Powers of two, so that a workspace is rebuilt only a few times."""
    return Size(
        *(
            old if new <= old else 1 << (new - 1).bit_length()
            for old, new in zip(capacity, size, strict=True)
        )
    )
