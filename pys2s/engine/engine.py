"""Spreads requests over worker threads, each with a workspace of its own and shared weights."""

import functools
import math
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
from pys2s.engine.batching import MemoryBudget, split_into_batches
from pys2s.engine.plan import ModelFacts, Plan, describe
from pys2s.engine.request import Generated, Mode, NativeHypotheses, Request
from pys2s.engine.weights import DeviceWeights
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
    """The engine's threads, locks and workspaces. A forked child must make its own."""

    def __init__(self, backends: list[Backend], inherited: object = None) -> None:
        # Kept, because freeing the parent's workspaces would call CUDA.
        self._inherited = inherited
        self.pid = os.getpid()
        self.workers = Workers(sum(backend.workers for backend in backends))
        self.lock = threading.Lock()
        # Held while a workspace is built, so that no weight is prepared twice.
        self.building = threading.Lock()
        # For each device.
        self.idle: list[list[Workspace]] = [[] for _ in backends]
        self.running = [0] * len(backends)


class Engine:
    """Decodes requests on one device or several.

    Every device has its own copy of the weights, and a batch goes to the least busy one.
    """

    # Idle workspaces beyond the usual few are kept while they all take no more than this.
    spare_bytes = 0

    def __init__(self, backends: list[Backend]) -> None:
        self.backends = backends
        self.backend = backends[0]
        self.workers = sum(backend.workers for backend in backends)
        self.weights = [DeviceWeights(backend) for backend in backends]
        self._process = _Process(backends)
        # Lowered whenever a batch runs out of memory.
        self._rows_that_fit = 1 << 20

    def plan(self, mode: Mode) -> Plan:
        """Returns the graph that runs in a mode."""
        assert mode.plan
        return mode.plan

    def batch_size_for(
        self, vocabulary: int, parameters: int, beam_size: int, max_batch_size: int | None
    ) -> int:
        """Returns the most sentences in a batch, if they are short enough for its memory."""
        best = self.backend.batch_size(vocabulary, parameters, beam_size)
        return max(1, min(max_batch_size or best, self._rows_that_fit // beam_size))

    def submit(
        self,
        request: Request,
        finish: Finish,
        max_batch_size: int | None,
        wait: bool = True,
        share: bool = True,
    ) -> Callable[[], list[Any]]:
        """Starts a request, and returns a function that gives its results in order.

        The caller's own thread does the work if it is the only worker, or is going to `wait` for a
        single batch. Without `share`, a small request stays one batch though workers are idle. The
        work stops if the function is interrupted, or dropped before it is called.
        """
        process = self._own_process()
        count = len(request.search.lengths)
        if count <= 1:
            return lambda: finish(self._run(request, alone=True)) if count else []
        plan, beam_size = self.plan(request.mode), request.mode.rules.beam_size
        most = self.batch_size_for(
            plan.vocabulary, plan.facts.parameters, beam_size, max_batch_size
        )
        if self.backend.splits_small_requests and share:
            most = min(most, math.ceil(count / self.workers))
        budget = MemoryBudget(plan, self.backend)
        batches = list(split_into_batches(request, most, budget))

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

        inline = self.workers == 1 or (wait and len(batches) == 1)
        if not inline and process.workers.start():
            weakref.finalize(collect, abandoned.set).atexit = False
            futures += [process.workers.submit(functools.partial(work, each)) for each in batches]
        return collect

    def generate(self, request: Request) -> Iterator[Generated]:
        """Yields one sentence's tokens as they are chosen."""
        shape = request.shape()
        with self._workspace(request.mode, shape) as (workspace, _):
            yield from workspace.generate(request, shape)

    def _own_process(self) -> _Process:
        if self._process.pid != os.getpid():
            self._process = _Process(self.backends, self._process)
        return self._process

    def _run(
        self, request: Request, alone: bool, abandoned: threading.Event | None = None
    ) -> list[NativeHypotheses]:
        """Decodes one batch. If memory runs out, it decodes the two halves in turn."""
        shape = request.shape()
        try:
            with self._workspace(request.mode, shape) as (workspace, idle):
                return workspace.run(request, shape, alone and idle, abandoned)
        except self.backend.out_of_memory as error:
            if shape.sentences == 1:
                raise DeviceError(
                    "out of memory on a single sentence: lower the beam size or the length limit"
                ) from error
        workspace = None  # type: ignore[assignment]  # frees its buffers
        half = shape.sentences // 2
        with self._process.lock:
            self._process.idle = [[] for _ in self.backends]
            self._rows_that_fit = min(self._rows_that_fit, half * request.mode.rules.beam_size)
        halves = (range(half), range(half, shape.sentences))
        return [
            result
            for part in halves
            for result in self._run(request.select(part), alone, abandoned)
        ]

    @contextmanager
    def _workspace(self, mode: Mode, shape: BatchShape) -> Iterator[tuple[Workspace, bool]]:
        """Lends a workspace that is large enough, and says whether no other is in use.

        A workspace that is left in the middle of a search is not used again.
        """
        process = self._own_process()
        with process.lock:
            device = process.running.index(min(process.running))
            workspace = _take(process.idle[device], mode)
            process.running[device] += 1
            idle = sum(process.running) == 1
        backend = self.backends[device]
        try:
            if not workspace or any(map(operator.gt, shape, workspace.capacity)):
                capacity = _grow(workspace.capacity if workspace else _SMALLEST_WORKSPACE, shape)
                workspace = None  # frees the old buffers first
                with process.building:
                    workspace = Workspace(
                        self.plan(mode), backend, self.weights[device], mode, capacity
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
            spare = process.idle[device]
            spare.append(workspace)
            while (
                len(spare) > backend.workers + _SPARE_WORKSPACES
                and sum(each.bytes for each in spare) > self.spare_bytes
            ):
                del spare[0]


class ModelEngine(Engine):
    """The engine for a model or an ensemble, which it describes anew for each kind of input."""

    def __init__(self, models: Ensemble, backends: list[Backend]) -> None:
        super().__init__(backends)
        self.models = models
        self.plans: dict[tuple[bool, bool, bool], Plan] = {}

    def plan(self, mode: Mode) -> Plan:
        key = (mode.from_text, mode.given_state, mode.lm_weight != 0)
        if key not in self.plans:
            plan = Plan(ModelFacts.of(self.models), describe(self.models, *key), self.backend)
            # If two threads get here, both go on with the first one's plan.
            self.plans.setdefault(key, plan)
        return self.plans[key]

    def batch_size(self, beam_size: int, max_batch_size: int | None) -> int:
        vocabulary = self.models.first.config.decoder.vocab_size
        return self.batch_size_for(vocabulary, self.models.parameters, beam_size, max_batch_size)


def _take(idle: list[Workspace], mode: Mode) -> Workspace | None:
    """Removes and returns the most recently used workspace of a mode."""
    for index in range(len(idle) - 1, -1, -1):
        if idle[index].mode == mode:
            return idle.pop(index)
    return None


def _grow(capacity: BatchShape, shape: BatchShape) -> BatchShape:
    """Returns a capacity that fits the shape. Powers of two keep rebuilding rare."""
    return BatchShape(
        *(
            old if new <= old else 1 << (new - 1).bit_length()
            for old, new in zip(capacity, shape, strict=True)
        )
    )
