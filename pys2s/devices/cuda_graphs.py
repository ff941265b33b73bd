"""Captures a workspace's op lists as CUDA graphs, one for each bucket of sizes."""

from collections.abc import Iterator
from typing import NamedTuple

from pys2s import _native
from pys2s.decoding.search_input import BatchShape
from pys2s.devices.backend import Op
from pys2s.devices.gpu import Gpu

_MOST_OPENINGS = 256


class LaunchSizes(NamedTuple):
    """The sizes that launches are made for; the real ones may be smaller."""

    stream: int
    sentences: int
    rows: int
    tokens: int = 0
    length: int = 0


class GraphProgram:
    def __init__(
        self, gpu: Gpu, batch: _native.Batch, prologue: list[Op], steps: list[list[Op]]
    ) -> None:
        self._gpu, self._batch, self._prologue, self._steps = gpu, batch, prologue, steps
        self._start_afresh()

    def __call__(self, size: BatchShape, alone: bool, stepwise: bool) -> Iterator[int]:
        self._gpu.check_process()
        bucket = self._gpu.kernels.bucket
        shape = (bucket(size.sentences), bucket(size.longest_source))
        opening = self._openings.get(shape) or self._capture_opening(*shape)
        done = self._loop.run(opening, stepwise)
        while not done:
            yield self._gpu.kernels.STEPS_PER_GRAPH
            done = self._loop.run(0, stepwise)

    def _start_afresh(self) -> None:
        # The loop must not refer back to `self`, or a dropped workspace would keep its memory.
        recorder, beam, both = (
            self._gpu.recorder(),
            self._batch.beam_size,
            self._steps[0] + self._steps[1],
        )

        def capture_steps(sentences: int) -> int:
            return recorder.capture(
                lambda: launch(both, LaunchSizes(recorder.stream, sentences, sentences * beam))
            )

        self._loop = self._gpu.kernels.Loop(
            self._batch, self._gpu.index, recorder.stream, capture_steps
        )
        self._recorder = recorder
        self._openings: dict[tuple[int, int], int] = {}

    def _capture_opening(self, sentences: int, length: int) -> int:
        """The encoder and the first two steps; the first has one row a sentence."""
        if len(self._openings) >= _MOST_OPENINGS:
            self._start_afresh()
        tokens = min(sentences * length, self._batch.source_tokens)
        first = LaunchSizes(self._recorder.stream, sentences, sentences, tokens, length)

        def launch_opening() -> None:
            launch(self._prologue + self._steps[0], first)
            launch(self._steps[1], first._replace(rows=sentences * self._batch.beam_size))

        graph = self._openings[sentences, length] = self._recorder.capture(launch_opening)
        return graph


def launch(steps: list[Op], bounds: LaunchSizes) -> None:
    for step in steps:
        step(bounds)
