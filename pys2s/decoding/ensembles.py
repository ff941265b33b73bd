"""How the scores of an ensemble's members, and of a language model, are put together."""

import math
from collections.abc import Sequence
from typing import Any


def blend_terms(members: Sequence[Any], lm: Any, lm_weight: float) -> list[tuple[Any, str, float]]:
    """Returns (model, kind, weight) for each term of the combined log-probability.

    The members' probabilities are averaged, so each has the weight log(1 / members). The language
    model comes last.
    """
    share = -math.log(len(members))
    terms = [(member, "mean" if i else "first", share) for i, member in enumerate(members)]
    return terms if lm is None else [*terms, (lm, "fuse", lm_weight)]
