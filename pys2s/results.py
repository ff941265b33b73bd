"""What decoding returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(slots=True)
class Hypothesis:
    """`tokens`, `ids` and `token_log_probs` run in step, and end in EOS unless `truncated`.

    `attention` is [tokens, source positions], if it was asked for. A model without a tokenizer
    leaves `text` and `tokens` empty.
    """

    text: str
    tokens: list[str]
    ids: list[int]
    token_log_probs: list[float]
    score: float
    log_prob: float
    truncated: bool
    attention: np.ndarray | None = field(default=None, compare=False)


class Translation:
    """The best hypothesis's `text` and `score`, and all the `hypotheses`, the best first.

    Those are built by `expand(found)` when first asked for: on a GPU, making their lists takes
    longer than decoding.
    """

    __slots__ = ("_expand", "_found", "_hypotheses", "text")

    def __init__(
        self, text: str, found: Any, expand: Callable[[Any], list[Hypothesis]] = list
    ) -> None:
        self.text, self._found, self._expand = text, found, expand
        self._hypotheses: list[Hypothesis] | None = None

    @property
    def hypotheses(self) -> list[Hypothesis]:
        if self._hypotheses is None:
            self._hypotheses = self._expand(self._found)
        return self._hypotheses

    @property
    def score(self) -> float:
        return self.hypotheses[0].score if self.hypotheses else -math.inf

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Translation) and self.hypotheses == other.hypotheses

    def __reduce__(self) -> tuple[Any, ...]:
        return Translation, (self.text, self.hypotheses)

    def __repr__(self) -> str:
        return f"Translation(text={self.text!r}, score={self.score:.4f})"
