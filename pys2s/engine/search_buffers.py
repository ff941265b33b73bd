"""The native search's own buffers, as far as a model's ops read them."""

from typing import NamedTuple

from pys2s import _native
from pys2s.decoding.search_input import BatchShape, make_batch
from pys2s.devices.backend import Backend, Buffer, Count
from pys2s.engine.request import Mode


class Hypotheses(NamedTuple):
    """The live hypotheses of the even or of the odd steps. The buffers have an int for each."""

    live: Count
    extended: Count | None  # those that the next step extends, if the device can select rows
    token: Buffer
    parent: Buffer
    sentence: Buffer


class SearchBuffers:
    """Allocates a native batch with room for `capacity`. See csrc/common/search.h."""

    def __init__(
        self,
        source_vocabulary: int,
        target_vocabulary: int,
        backend: Backend,
        mode: Mode,
        capacity: BatchShape,
    ) -> None:
        self.capacity = capacity
        self.batch, self._buffers = make_batch(
            mode.rules,
            capacity,
            backend.int_buffer,
            first_token=mode.first_token,
            source_vocabulary=source_vocabulary if mode.from_text else 0,
            target_vocabulary=target_vocabulary,
            distinct_parents=backend.selects_rows,
        )
        self.sentences = Count("sentences", self._field("header", "Header.sentences"))
        self.source_tokens = Count("tokens", self._field("header", "Header.source_tokens"))
        self.source_ids = self._buffers.get("source_ids")
        self.history = self._buffers["history"]
        self.hypotheses = [self._hypotheses(parity) for parity in (0, 1)]

    def _hypotheses(self, parity: int) -> Hypotheses:
        extended = None
        if (parents := self._buffers.get(f"distinct_parents{1 - parity}")) is not None:
            extended = Count("rows", self._field(f"counts{1 - parity}", "Counts.parents"), parents)
        return Hypotheses(
            Count("rows", self._field(f"counts{parity}", "Counts.rows")),
            extended,
            self._buffers[f"token{parity}"],
            self._buffers[f"parent{parity}"],
            self._buffers[f"sentence{parity}"],
        )

    def _field(self, buffer: str, field: str) -> Buffer:
        """Returns a view of one int in a native struct."""
        offset = _native.INT_LAYOUT[field]
        return self._buffers[buffer][offset : offset + 1]
