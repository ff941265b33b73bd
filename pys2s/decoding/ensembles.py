"""How the scores of an ensemble's members, and of a language model, are put together."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from pys2s import _native


def blend_terms(members: Sequence[Any], lm: Any, lm_weight: float) -> list[tuple[Any, str, float]]:
    """Returns (model, kind, weight) for each term of the combined log-probability.

    The members' probabilities are averaged, so each has the weight log(1 / members). The language
    model comes last.
    """
    share = -math.log(len(members))
    terms = [(member, "mean" if i else "first", share) for i, member in enumerate(members)]
    return terms if lm is None else [*terms, (lm, "fuse", lm_weight)]


def blend_ops(
    count: Any, terms: Iterable[tuple[Any, str, float]], own: Any, fused: Any
) -> list[_native.Op]:
    """Returns the ops that blend (logits, kind, weight) terms.

    The members' mean goes to `own`, and its fusion with a language model to `fused`.
    """
    return [
        _native.blend(count, kind, fused if kind == "fuse" else own, own, logits, None, weight)
        for logits, kind, weight in terms
    ]
