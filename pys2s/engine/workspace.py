"""One batch's worth of buffers, with the whole search bound to them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pys2s.engine.backend import Size
from pys2s.engine.decoder_ops import DecoderOps
from pys2s.engine.encoder_ops import EncoderOps
from pys2s.engine.plan import Mode, Plan

# A sentence's hypotheses, as `Batch.results` gives them; each ends in its attention if asked.
Found = tuple[Any, ...]


class Job(NamedTuple):
    """Sentences to decode. Each list has an entry for each of them."""

    mode: Mode
    length_penalty: float
    sources: list[Any]  # ids, or the lengths of the given memories
    targets: list[Any]  # length limits, or the ids to force
    # A `Given`, if the caller brings the encoder.
    given: Any = None

    def lengths(self) -> tuple[list[int], list[int]]:
        """Of the sources, and the most that the outputs may have."""
        return (
            list(map(len, self.sources)) if self.mode.from_text else self.sources,
            list(map(len, self.targets)) if self.mode.forced else self.targets,
        )

    def select(self, indices: Sequence[int]) -> "Job":
        sources, targets = ([side[i] for i in indices] for side in (self.sources, self.targets))
        return Job(
            self.mode,
            self.length_penalty,
            sources,
            targets,
            self.given and self.given.select(indices),
        )

    def size(self) -> Size:
        lengths, limits = self.lengths()
        attention = 0
        if self.mode.attention:
            attention = self.mode.beam_size * sum(map(int.__mul__, lengths, limits))
        return Size(len(lengths), sum(lengths), max(lengths), sum(limits), attention)


class Workspace:
    def __init__(self, plan: Plan) -> None:
        self.mode, self.capacity = plan.mode, plan.capacity
        self._batch, self._backend = plan.batch, plan.backend
        self._encoder = encoder = EncoderOps(plan)
        self._decoder = decoder = DecoderOps(plan, encoder.encoded.memory)
        prologue = encoder.ops + decoder.prologue(encoder.encoded)
        self._program = plan.backend.program(
            plan.batch, prologue, [decoder.step(0), decoder.step(1)]
        )

    def run(self, job: Job, size: Size, alone: bool) -> list[Found]:
        self._batch.load(job.sources, job.targets, job.length_penalty)
        if self._encoder.given_memory is not None:
            self._backend.write(self._encoder.given_memory, job.given.memory_rows())
        if self._encoder.given_state is not None:
            self._backend.write(self._encoder.given_state, job.given.state_rows())
        self._program(size, alone)
        results = self._batch.results()
        return self._with_attention(results, job, size) if self.mode.attention else results

    def _with_attention(self, results: list[Found], job: Job, size: Size) -> list[Found]:
        assert self._decoder.context.weights is not None
        weights = self._backend.read(self._decoder.context.weights[: size.attention])
        return [
            tuple(
                (
                    *found,
                    weights[
                        np.add.outer(self._batch.attention_offsets(s, rank), np.arange(length))
                    ],
                )
                for rank, found in enumerate(hypotheses)
            )
            for s, (hypotheses, length) in enumerate(zip(results, job.lengths()[0], strict=True))
        ]
