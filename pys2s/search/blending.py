"""How the scores of an ensemble's members, and of a language model, are put together."""

import math
from collections.abc import Sequence
from typing import Any


def blend_terms(
    members: Sequence[Any], own: Any, lm: Any, fused: Any, lm_weight: float
) -> list[tuple[Any, str, Any, float]]:
    """For each model in turn: itself, and its Blend's kind, output and weight.

    `own` gets the ensemble's log-probabilities; with an `lm`, `fused` gets the scores that rank.
    """
    share = -math.log(len(members))
    terms = [(member, "mean" if i else "first", own, share) for i, member in enumerate(members)]
    return terms if lm is None else [*terms, (lm, "fuse", fused, lm_weight)]
