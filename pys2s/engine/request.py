"""What the engine is asked, and what it answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pys2s.decoding.search_input import BatchShape, Rules, SearchInput
from pys2s.engine.plan import Plan

# A sentence's hypotheses, as `Batch.results` gives them; each ends in its attention if asked.
NativeHypotheses = tuple[Any, ...]
# An id, its log-probability, and whether it is the last.
Generated = tuple[int, float, bool]


class GivenInputs(Protocol):
    """The arrays that a caller brings for a graph's `Input` ops."""

    def select(self, indices: Sequence[int]) -> "GivenInputs":
        """Returns the inputs of only these sentences."""

    def rows(self, role: str) -> Any:
        """Returns one input's rows, as an array or a tensor."""


class Mode(NamedTuple):
    """The settings that change which ops run."""

    rules: Rules
    first_token: int  # what the decoder reads at the first step
    attention: bool = False  # whether the results have attention weights
    from_text: bool = True  # or else from a caller's own encoder
    given_state: bool = False  # whether the caller brings the decoder's start state
    lm_weight: float = 0.0
    # Whether a draw depends on so many logits that screening them cannot pay.
    draws_from_many: bool = False
    plan: Plan | None = None  # a traced step's, which depends on the shapes of its tensors

    @property
    def keeps_attention(self) -> bool:
        return self.attention or self.rules.coverage


class Request(NamedTuple):
    """Sentences to decode."""

    mode: Mode
    search: SearchInput
    source_ids: list[Any] | None
    encoded: GivenInputs | None = None  # if the caller has its own encoder

    def select(self, indices: Sequence[int]) -> "Request":
        """Returns the request for only these of the sentences."""
        return Request(
            self.mode,
            self.search.select(indices),
            [self.source_ids[i] for i in indices] if self.source_ids else None,
            self.encoded.select(indices) if self.encoded else None,
        )

    def shape(self) -> BatchShape:
        return self.search.shape(self.mode.keeps_attention)
