"""Captures a workspace's op lists as CUDA graphs, one for each bucket of sizes."""

import functools
from typing import Any, NamedTuple

from pys2s import _native
from pys2s.engine.backend import Size, Step
from pys2s.engine.gpu import Gpu

_MOST_OPENINGS = 128


class Bounds(NamedTuple):
    """The sizes that launches are made for; the real ones may be smaller."""

    stream: int
    sentences: int
    rows: int
    tokens: int = 0
    length: int = 0


class GraphProgram:
    def __init__(
        self, gpu: Gpu, batch: _native.Batch, prologue: list[Step], steps: list[list[Step]]
    ) -> None:
        # Nothing here refers back to `self`, so dropping a workspace frees its memory at once.
        stream, beam = gpu.new_stream(), batch.beam_size

        def capture(*stages: tuple[list[Step], Bounds]) -> Any:
            def launch() -> None:
                for ops, bounds in stages:
                    for op in ops:
                        op(bounds)

            return gpu.capture(stream, launch)

        @functools.lru_cache(_MOST_OPENINGS)
        def opening(sentences: int, length: int) -> Any:
            tokens = min(sentences * length, batch.source_tokens)
            first = Bounds(stream.cuda_stream, sentences, sentences, tokens, length)
            return capture(
                (prologue + steps[0], first), (steps[1], first._replace(rows=sentences * beam))
            )

        @functools.cache
        def two_steps(sentences: int) -> Any:
            return capture(
                (steps[0] + steps[1], Bounds(stream.cuda_stream, sentences, sentences * beam))
            )

        self._gpu, self._opening = gpu, opening
        self._loop = gpu.kernels.Loop(
            batch,
            gpu.index,
            stream.cuda_stream,
            lambda count: two_steps(count).raw_cuda_graph_exec(),
        )

    def __call__(self, size: Size, alone: bool) -> None:
        self._gpu.check_process()
        bucket = self._gpu.kernels.bucket
        graph = self._opening(bucket(size.sentences), bucket(size.longest_source))
        done = self._loop.run(graph.raw_cuda_graph_exec())
        while not done:
            done = self._loop.run(0)
