"""The buffers and packed weights that a model's ops are bound to."""

import copy
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pys2s import _native
from pys2s.decoding.search_input import BatchShape, make_batch
from pys2s.devices.backend import Backend, Buffer, Count, Op
from pys2s.engine.request import Mode
from pys2s.model.folder import Model
from pys2s.model.shapes import gain_name, stored_name

# A buffer, or a buffer and the index that gathers its rows.
Term = Any


class Weight(NamedTuple):
    """With a gain, the matrix's product is layer-normalised."""

    matrix: np.ndarray
    gain: Buffer | None = None

    def split(self, widths: dict[str, int]) -> dict[str, "Weight"]:
        """By the parts of its input."""
        return {
            name: Weight(matrix, None if self.gain is None else self.gain[i])
            for i, (name, matrix) in enumerate(split_columns(self.matrix, widths).items())
        }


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
        self,
        model: Model,
        backend: Backend,
        packed: dict[Any, dict[str, Any]],
        mode: Mode,
        capacity: BatchShape,
    ) -> None:
        self.model, self.config, self.backend = model, model.config, backend
        self.mode, self.capacity, self._packed = mode, capacity, packed
        self.row_capacity = capacity.sentences * mode.rules.beam_size
        config, vocabulary = model.config, model.config.decoder.vocab_size
        self.batch, words = make_batch(
            mode.rules,
            capacity,
            backend.int_buffer,
            first_token=vocabulary if config.bos_id is None else config.bos_id,
            source_vocabulary=config.encoder.vocab_size if config.encoder and mode.from_text else 0,
            target_vocabulary=vocabulary,
            distinct_parents=backend.selects_rows,
        )
        self.sentences = Count("sentences", _field(words["header"], "Header.sentences"))
        self.tokens = Count("tokens", _field(words["header"], "Header.source_tokens"))
        self.history = words["history"]
        self.source_ids = words.get("source_ids")
        self.rows = [
            Rows(
                Count("rows", _field(words[f"counts{parity}"], "Counts.rows")),
                Count(
                    "rows",
                    _field(words[f"counts{parity}"], "Counts.parents"),
                    words[f"distinct_parents{parity}"],
                )
                if backend.selects_rows
                else Count("rows", _field(words[f"counts{1 - parity}"], "Counts.rows")),
                *(words[f"{name}{parity}"] for name in ("token", "parent", "sentence")),
            )
            for parity in (0, 1)
        ]

    def for_model(self, model: Model, **changes: Any) -> "Plan":
        """For another model in the same search. Only the first one's attention is kept."""
        other = copy.copy(self)
        other.model, other.config = model, model.config
        rules = self.mode.rules._replace(coverage=False)
        other.mode = self.mode._replace(rules=rules, attention=False, **changes)
        return other

    def shared(self, key: str, make: Callable[[], Any]) -> Any:
        packed = self._packed.setdefault(self.model, {})
        if key not in packed:
            packed[key] = make()
        return packed[key]

    def constant(self, name: str, float32: bool = False) -> Buffer:
        return self.shared(
            stored_name(self.config, name),
            lambda: self.backend.constant(self.model.tensor(name), float32),
        )

    def weight(self, *names: str) -> Weight:
        """Of a layer, or of several side by side. A gain has a row for each part of the input."""
        gains = [self.model.weights.get(gain_name(name)) for name in names]
        matrices = [self.model.tensor(name) for name in names]
        matrix = np.concatenate(matrices) if len(names) > 1 else matrices[0]
        if gains[0] is None:
            return Weight(matrix)
        gain = np.atleast_2d(np.hstack(gains))  # type: ignore[arg-type]
        make = functools.partial(self.backend.constant, gain, float32=True)
        return Weight(matrix, self.shared(gain_name(names[0]), make))

    def normalize(self, count: Count, values: Buffer, weight: Weight, groups: int = 1) -> list[Op]:
        if weight.gain is None:
            return []
        if count.selection is not None:
            values = (values, count.selection)
        op = _native.normalize(count.value, values, weight.gain.reshape(-1), groups)
        return [self.backend.kernel(count, op)]

    def buffer(self, rows: int, columns: int, float32: bool = False) -> Buffer:
        return self.backend.zeros((rows, columns), float32)

    def gather(self, count: Count, term: Term, rows: int) -> tuple[list[Op], Term]:
        """A table's rows as the input of a product, and the ops that get them ready."""
        if self.backend.selects_rows:
            return [], term
        gathered = self.buffer(rows, term[0].shape[1])
        return [self.combine(count, gathered, [term])], gathered

    def combine(self, count: Count, out: Buffer, terms: list[Term], activation: str = "none") -> Op:
        activation = "none" if activation == "linear" else activation
        return self.backend.kernel(count, _native.add(count.value, out, terms, activation))


def _field(words: Buffer, name: str) -> Buffer:
    return words[_native.INT_LAYOUT[name] :][:1]


def split_columns(matrix: Any, widths: dict[str, int]) -> dict[str, Any]:
    ends = itertools.accumulate(widths.values())
    return {
        name: matrix[:, end - width : end]
        for (name, width), end in zip(widths.items(), ends, strict=True)
    }
