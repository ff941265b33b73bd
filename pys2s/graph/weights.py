"""A model's tensors as the graph refers to them: by name, and without copies."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Weight:
    """A matrix or a vector, given as parts that are stacked along their first axis.

    The parts are views of the model's own arrays. Two weights with one name hold the same values,
    which is how a device knows to keep them only once. A matrix is `normalized` if its products
    are layer-normalised, so that their size does not matter. It `meets_outliers` if a few of its
    inputs may be far larger than the rest, as in a Transformer.
    """

    def __init__(
        self, name: str, *parts: np.ndarray, normalized: bool = False, meets_outliers: bool = False
    ) -> None:
        self.normalized = normalized
        self.meets_outliers = meets_outliers
        self.name = name
        self.parts = parts
        self.length = sum(map(len, parts))

    @classmethod
    def stack(cls, weights: Sequence["Weight"]) -> "Weight":
        """Returns one weight with the rows of all these, in order."""
        if len(weights) == 1:
            return weights[0]
        name = " | ".join(weight.name for weight in weights)
        parts = [part for weight in weights for part in weight.parts]
        return cls(
            name,
            *parts,
            normalized=all(weight.normalized for weight in weights),
            meets_outliers=any(weight.meets_outliers for weight in weights),
        )

    def columns(self, start: int, stop: int) -> "Weight":
        """Returns the columns of a matrix that multiply the inputs from `start` to `stop`."""
        name = f"{self.name}[:, {start}:{stop}]"
        parts = [part[:, start:stop] for part in self.parts]
        return Weight(name, *parts, normalized=self.normalized, meets_outliers=self.meets_outliers)

    def array(self) -> np.ndarray:
        """Returns the values as one array, which is a copy only if there are several parts."""
        return np.concatenate(self.parts) if len(self.parts) > 1 else self.parts[0]


class PositionTable(NamedTuple):
    """A matrix that `make` computes, for sequences of up to a given length."""

    name: str
    make: Callable[[int], np.ndarray]
