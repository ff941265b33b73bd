"""What a native search is asked to do, by the engines and by `beam_search` alike."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pys2s import _native

Phrase = tuple[int, ...]


class Rules(NamedTuple):
    """The settings that a search's buffers and kernels are chosen for."""

    eos: tuple[int, ...]
    banned: tuple[int, ...] = ()
    beam_size: int = 1
    num_hypotheses: int = 1
    patience: int = 1
    edits: bool = False
    phrases: bool = False
    coverage: bool = False
    sampling: bool = False


class Constraints(NamedTuple):
    """What steers one sentence."""

    forced: Sequence[int] = ()
    prompt: int = 0  # how many of the forced ids count for neither score nor length
    phrases: Sequence[Phrase] = ()
    draw: tuple[int, int, int] = (0, 0, 0)  # seed, line and sample


class BatchShape(NamedTuple):
    """The extent of a batch, or the most that its buffers hold."""

    sentences: int
    source_tokens: int
    longest_source: int
    steps: int
    attention: int
    longest_limit: int
    phrase_ints: int = 0


class SearchInput(NamedTuple):
    """Each list has an entry for each sentence, though `constraints` may be empty."""

    rules: Rules
    settings: _native.Settings
    lengths: list[int]  # of the sources
    limits: list[int]
    constraints: list[Constraints]
    suppressed: Sequence[Phrase] = ()

    def select(self, indices: Sequence[int]) -> "SearchInput":
        lengths, limits, constraints = (
            [each[i] for i in indices] if each else []
            for each in (self.lengths, self.limits, self.constraints)
        )
        return SearchInput(self.rules, self.settings, lengths, limits, constraints, self.suppressed)  # type: ignore[arg-type]

    def size(self, keeps_attention: bool) -> BatchShape:
        lengths, limits, phrases = self.lengths, self.limits, [*self.suppressed]
        attention = sum(map(operator.mul, lengths, limits)) if keeps_attention else 0
        if self.rules.phrases:
            phrases += [phrase for constraint in self.constraints for phrase in constraint.phrases]
        return BatchShape(
            len(lengths),
            sum(lengths),
            max(lengths),
            sum(limits),
            attention * self.rules.beam_size,
            max(limits),
            sum(map(len, phrases)) + len(phrases),
        )

    def load(self, batch: _native.Batch, source_ids: list[Any] | None = None) -> None:
        sources = source_ids or self.lengths
        batch.load(sources, self.limits, self.constraints, self.suppressed, self.settings)


def make_batch(
    rules: Rules, capacity: BatchShape, allocate: Callable[[int, bool], Any], **model: Any
) -> tuple[_native.Batch, dict[str, Any]]:
    """A batch and its buffers by name. `model` has the rest of `_native.Rules`."""
    buffers: dict[str, Any] = {}
    batch = _native.Batch(
        _native.Capacity(*capacity),
        _native.Rules(**rules._asdict(), **model),
        lambda name, count, shared: buffers.setdefault(name, allocate(count, shared)),
    )
    return batch, buffers
