"""What the engine is asked, and what it answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pys2s.decoding.search_input import Rules, Size, Task

# A sentence's hypotheses, as `Batch.results` gives them; each ends in its attention if asked.
Found = tuple[Any, ...]
# An id, its log-probability, and whether it is the last.
Generated = tuple[int, float, bool]


class Mode(NamedTuple):
    """The settings that change which ops run."""

    rules: Rules
    attention: bool = False
    from_text: bool = True
    given_state: bool = False
    lm_weight: float = 0.0
    # Whether a draw depends on so many logits that screening them cannot pay.
    draws_from_many: bool = False

    @property
    def keeps_attention(self) -> bool:
        return self.attention or self.rules.coverage


class Job(NamedTuple):
    """Sentences to decode."""

    mode: Mode
    task: Task
    source_ids: list[Any] | None
    # A `Given`, if the caller brings the encoder.
    given: Any = None

    def select(self, indices: Sequence[int]) -> "Job":
        return Job(
            self.mode,
            self.task.select(indices),
            self.source_ids and [self.source_ids[i] for i in indices],
            self.given and self.given.select(indices),
        )

    def size(self) -> Size:
        return self.task.size(self.mode.keeps_attention)
