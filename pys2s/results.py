"""What decoding returns."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pys2s.errors import SentenceError
from pys2s.text.tokenizer import Tokenizer


@dataclass(slots=True)
class Hypothesis:
    """One output sequence, with its scores.

    `tokens`, `ids` and `token_log_probs` have an entry for each token. `truncated` says that the
    length limit cut it short; otherwise it ends in EOS.

    `attention` is [tokens, source positions], and `alignment` has (source word, output word) pairs,
    if they were asked for. A model without a tokenizer leaves `text` and `tokens` empty.
    """

    text: str
    tokens: list[str]
    ids: list[int]
    token_log_probs: list[float]
    score: float
    log_prob: float
    truncated: bool
    attention: np.ndarray | None = field(default=None, compare=False)
    alignment: list[tuple[int, int]] | None = None
    timestamps: list[int] | None = None  # from CTC: the frame at which each token begins

    @classmethod
    def empty(cls, score: float = 0.0) -> "Hypothesis":
        """Returns a hypothesis with no tokens."""
        return cls("", [], [], [], score, score, False)


def build_hypotheses(native: Any, tokenizer: Tokenizer | None = None) -> list[Hypothesis]:
    """Builds one sentence's hypotheses from its entry in `Batch.results`.

    Each native hypothesis may have its attention appended.
    """
    return [
        Hypothesis(
            tokenizer.decode([ids])[0] if tokenizer else "",
            [tokenizer.tokens[i] for i in ids] if tokenizer else [],
            list(ids),
            memoryview(log_probs).cast("f").tolist(),  # type: ignore[arg-type]
            score,
            log_prob,
            truncated,
            *attention,
        )
        for ids, log_probs, score, log_prob, truncated, *attention in native
    ]


class GeneratedToken(NamedTuple):
    """One token of a streamed translation. `text` is what it adds to the output."""

    text: str
    token: str
    id: int
    log_prob: float
    is_last: bool


class Translation:
    """The result for one line.

    It has the best hypothesis's `text`, `score` and `truncated`, and all `hypotheses`, the best
    first.

    `unplaced` counts the pieces of unknown text that were put at the output's end. `error` says
    why a skipped line has no translation.

    Hypotheses are built by `expand(raw)` when first asked for: on a GPU, making their lists takes
    longer than decoding.
    """

    __slots__ = ("_expand", "_raw", "_hypotheses", "error", "text", "truncated", "unplaced")

    def __init__(
        self,
        text: str,
        raw: Iterable[object],
        expand: Callable[..., list[Hypothesis]] = list,
        truncated: bool = False,
        unplaced: int = 0,
        error: str | None = None,
    ) -> None:
        self.text, self._raw, self._expand = text, raw, expand
        self.truncated, self.unplaced, self.error = truncated, unplaced, error
        self._hypotheses: list[Hypothesis] | None = None

    @classmethod
    def of(cls, hypotheses: list[Hypothesis]) -> "Translation":
        """Returns a translation of hypotheses that are already built, the best first."""
        best = hypotheses[0] if hypotheses else None
        return cls(best.text if best else "", hypotheses, list, bool(best and best.truncated))

    @classmethod
    def failed(cls, problem: str) -> "Translation":
        """Returns the empty result of a line that could not be translated."""
        return cls("", [], error=problem)

    def checked(self, index: int) -> "Translation":
        """Returns this translation, or raises its error as that of sentence `index`."""
        if self.error:
            raise SentenceError(index, self.error)
        return self

    def copy(self) -> "Translation":
        """Returns a copy that shares no hypothesis with this one."""
        raw, expand = self._raw, self._expand
        if self._hypotheses is not None or expand is list:
            raw, expand = copy.deepcopy(self.hypotheses), list
        return Translation(self.text, raw, expand, self.truncated, self.unplaced, self.error)

    @property
    def hypotheses(self) -> list[Hypothesis]:
        if self._hypotheses is None:
            self._hypotheses = self._expand(self._raw)
        return self._hypotheses

    @property
    def score(self) -> float:
        return self.hypotheses[0].score if self.hypotheses else -math.inf

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Translation) and self.hypotheses == other.hypotheses

    def __reduce__(self) -> tuple[Any, ...]:
        return Translation, (
            self.text,
            self.hypotheses,
            list,
            self.truncated,
            self.unplaced,
            self.error,
        )

    def __repr__(self) -> str:
        return f"Translation(text={self.text!r}, score={self.score:.4f})"


def checked(translations: Iterable[Translation]) -> list[Translation]:
    """Returns the translations, or raises the error of the first that failed."""
    return [translation.checked(index) for index, translation in enumerate(translations)]
