"""The input of a native search, for the engine and for `beam_search` alike."""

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
    patience: int = 1  # how many finished hypotheses the search waits for
    edits: bool = False  # whether any option changes the scores before they are ranked
    phrases: bool = False
    coverage: bool = False
    sampling: bool = False


class Constraints(NamedTuple):
    """One sentence's forced prefix, required phrases and random stream."""

    forced: Sequence[int] = ()
    prompt: int = 0  # how many of the forced ids count for neither score nor length
    phrases: Sequence[Phrase] = ()
    draw: tuple[int, int, int] = (0, 0, 0)  # seed, line and sample


class BatchShape(NamedTuple):
    """The sizes of a batch, or the largest that its buffers hold."""

    sentences: int
    source_tokens: int
    longest_source: int
    steps: int
    attention: int
    longest_limit: int
    phrase_ints: int = 0


class SearchInput(NamedTuple):
    """The sentences of one search, and its settings.

    `lengths`, `limits` and `constraints` have an entry for each sentence, though the last may be
    empty.
    """

    rules: Rules
    settings: _native.Settings
    lengths: list[int]  # of the sources
    limits: list[int]  # on the outputs' lengths
    constraints: list[Constraints]
    suppressed: Sequence[Phrase] = ()

    def select(self, indices: Sequence[int]) -> "SearchInput":
        """Returns the same search over the sentences at these indices."""
        lengths, limits, constraints = (
            [each[i] for i in indices] if each else []
            for each in (self.lengths, self.limits, self.constraints)
        )
        return SearchInput(self.rules, self.settings, lengths, limits, constraints, self.suppressed)  # type: ignore[arg-type]

    def shape(self, keeps_attention: bool) -> BatchShape:
        """Returns the buffer sizes that this search needs."""
        lengths, limits = self.lengths, self.limits
        attention = sum(map(operator.mul, lengths, limits)) if keeps_attention else 0
        phrases = [*self.suppressed]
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
        """Copies this search, and the source ids if there are any, into a native batch."""
        sources = source_ids or self.lengths
        batch.load(sources, self.limits, self.constraints, self.suppressed, self.settings)


def make_batch(
    rules: Rules, capacity: BatchShape, allocate: Callable[[int, bool], Any], **model: Any
) -> tuple[_native.Batch, dict[str, Any]]:
    """Returns a native batch and its buffers by name. `model` has the rest of `_native.Rules`."""
    buffers: dict[str, Any] = {}
    batch = _native.Batch(
        _native.Capacity(*capacity),
        _native.Rules(**rules._asdict(), **model),
        lambda name, count, shared: buffers.setdefault(name, allocate(count, shared)),
    )
    return batch, buffers
