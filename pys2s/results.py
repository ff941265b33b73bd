"""What decoding returns."""

import math
from dataclasses import dataclass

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
    attention: np.ndarray | None = None


@dataclass(slots=True)
class Translation:
    """A sentence's hypotheses, the best first."""

    hypotheses: list[Hypothesis]

    @property
    def text(self) -> str:
        return self.hypotheses[0].text if self.hypotheses else ""

    @property
    def score(self) -> float:
        return self.hypotheses[0].score if self.hypotheses else -math.inf
