"""Captures a workspace's op lists as CUDA graphs, one for each bucket of sizes."""

from collections.abc import Iterator
from typing import NamedTuple

from pys2s import _native
from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Op
from pys2s.devices.gpu import Gpu

_MOST_FIRST_GRAPHS = 256


class LaunchSizes(NamedTuple):
    """The sizes that kernels are launched for. The real ones, in buffers, may be smaller."""

    stream: int
    sentences: int
    rows: int
    tokens: int = 0
    length: int = 0


class GraphProgram:
    """Runs a search as a first graph, which encodes and takes two steps, and then two-step graphs.

    Each graph is captured when its size is first needed.
    """

    def __init__(
        self, gpu: Gpu, batch: _native.Batch, once_a_batch: list[Op], steps: list[list[Op]]
    ) -> None:
        self._gpu = gpu
        self._batch = batch
        self._once_a_batch = once_a_batch
        self._even_step, self._odd_step = steps
        self._forget_graphs()

    def __call__(self, shape: BatchShape, alone: bool, stepwise: bool) -> Iterator[int]:
        self._gpu.check_process()
        bucket = self._gpu.kernels.bucket
        sizes = (bucket(shape.sentences), bucket(shape.longest_source))
        first_graph = self._first_graphs.get(sizes) or self._capture_first_graph(*sizes)
        done = self._loop.run(first_graph, stepwise)
        while not done:
            yield self._gpu.kernels.STEPS_PER_GRAPH
            done = self._loop.run(0, stepwise)

    def _forget_graphs(self) -> None:
        # The loop must not refer back to `self`, or a dropped workspace would keep its memory.
        recorder = self._gpu.recorder()
        beam_size = self._batch.beam_size
        two_steps = self._even_step + self._odd_step

        def capture_steps(sentences: int) -> int:
            sizes = LaunchSizes(recorder.stream, sentences, sentences * beam_size)
            return recorder.capture(lambda: launch(two_steps, sizes))

        self._loop = self._gpu.kernels.Loop(
            self._batch, self._gpu.index, recorder.stream, capture_steps
        )
        self._recorder = recorder
        self._first_graphs: dict[tuple[int, int], int] = {}

    def _capture_first_graph(self, sentences: int, length: int) -> int:
        if len(self._first_graphs) >= _MOST_FIRST_GRAPHS:
            self._forget_graphs()
        tokens = min(sentences * length, self._batch.source_tokens)
        # The first step has one hypothesis a sentence.
        sizes = LaunchSizes(self._recorder.stream, sentences, sentences, tokens, length)

        def launch_first_steps() -> None:
            launch(self._once_a_batch + self._even_step, sizes)
            launch(self._odd_step, sizes._replace(rows=sentences * self._batch.beam_size))

        graph = self._recorder.capture(launch_first_steps)
        self._first_graphs[sentences, length] = graph
        return graph


def launch(ops: list[Op], sizes: LaunchSizes) -> None:
    for op in ops:
        op(sizes)
