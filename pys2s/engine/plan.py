"""The buffers and packed weights that a model's ops are bound to."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pys2s import _native
from pys2s.engine.backend import Backend, Buffer, Count, Size, Step
from pys2s.model.folder import Model
from pys2s.model.shapes import stored_name

# A buffer, or a buffer and the index that gathers its rows.
Term = Any


class Mode(NamedTuple):
    """The settings that change which ops run."""

    beam_size: int = 1
    num_hypotheses: int = 1
    attention: bool = False
    forced: bool = False
    from_text: bool = True
    given_state: bool = False


@dataclass(frozen=True)
class Rows:
    """The live hypotheses of the even or of the odd steps."""

    count: Count
    parents: Count  # the rows of the step before: all, or only those that these extend
    token: Buffer
    parent: Buffer
    sentence: Buffer


class Plan:
    """`packed` is shared by every plan of one engine, so weights are prepared once."""

    def __init__(
        self, model: Model, backend: Backend, packed: dict[str, Any], mode: Mode, capacity: Size
    ) -> None:
        self.model, self.config, self.backend = model, model.config, backend
        self.mode, self.capacity, self._packed = mode, capacity, packed
        self.row_capacity = capacity.sentences * mode.beam_size
        config, vocabulary = model.config, model.config.decoder.vocab_size
        rules = _native.Rules(
            beam_size=mode.beam_size,
            num_hypotheses=mode.num_hypotheses,
            first_token=vocabulary if config.bos_id is None else config.bos_id,
            eos=config.eos_id,
            banned=config.banned_ids,
            source_vocabulary=config.encoder.vocab_size if config.encoder and mode.from_text else 0,
            target_vocabulary=vocabulary,
            forced=mode.forced,
            distinct_parents=backend.selects_parents,
        )
        words: dict[str, Buffer] = {}
        self.batch = _native.Batch(
            _native.Capacity(*capacity),
            rules,
            lambda name, count, shared: words.setdefault(name, backend.words(count, shared)),
        )
        # These slices follow Header and Counts in csrc/common/search.h.
        self.sentences = Count("sentences", words["header"][0:1])
        self.tokens = Count("tokens", words["header"][1:2])
        self.source_ids = words.get("source_ids")
        self.rows = [
            Rows(
                Count("rows", words[f"counts{parity}"][0:1]),
                Count("rows", words[f"counts{parity}"][2:3], words[f"distinct_parents{parity}"])
                if backend.selects_parents
                else Count("rows", words[f"counts{1 - parity}"][0:1]),
                *(words[f"{name}{parity}"] for name in ("token", "parent", "sentence")),
            )
            for parity in (0, 1)
        ]

    def shared(self, key: str, make: Callable[[], Any]) -> Any:
        if key not in self._packed:
            self._packed[key] = make()
        return self._packed[key]

    def constant(self, name: str, float32: bool = False) -> Buffer:
        return self.shared(
            stored_name(self.config, name),
            lambda: self.backend.constant(self.model.tensor(name), float32),
        )

    def buffer(self, rows: int, columns: int, float32: bool = False) -> Buffer:
        return self.backend.zeros((rows, columns), float32)

    def combine(
        self, count: Count, out: Buffer, terms: list[Term], activation: str = "none"
    ) -> Step:
        activation = "none" if activation == "linear" else activation
        return self.backend.kernel(count, _native.combine(count.value, out, terms, activation))


def split_columns(matrix: Any, widths: dict[str, int]) -> dict[str, Any]:
    ends = itertools.accumulate(widths.values())
    return {
        name: matrix[:, end - width : end]
        for (name, width), end in zip(widths.items(), ends, strict=True)
    }


class Projection:
    """Several weight matrices applied to one input in a single product.

    `parts` holds each one's columns of the result; the `spare` columns after them are the caller's.
    """

    def __init__(
        self, plan: Plan, key: str, weights: dict[str, np.ndarray], rows: int, spare: int = 0
    ) -> None:
        self._backend = backend = plan.backend
        widths = {name: len(weight) for name, weight in weights.items()}
        self._width = sum(widths.values())
        self.whole = plan.buffer(rows, self._width + spare)
        self.parts = split_columns(self.whole, widths | {"spare": spare})
        if weights:
            self._weights = plan.shared(
                key, lambda: backend.pack(np.concatenate(list(weights.values())))
            )

    def apply(self, count: Count, x: Buffer) -> list[Step]:
        if not self._width:
            return []
        return [self._backend.linear(count, self.whole[:, : self._width], x, self._weights)]
