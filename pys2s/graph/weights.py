"""A model's tensors as the graph refers to them: by name, and without copies."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Weight:
    """A matrix or a vector, given as parts that are stacked along their first axis.

    The parts are views of the model's own arrays. Two weights with one name hold the same values,
    which is how a device knows to keep them only once. A matrix is `normalized` if its products
    are layer-normalised, so that their size does not matter. One `of_transformer` is
    packed for inputs with outliers, and for a model that does not fit the caches.
    """

    def __init__(
        self, name: str, *parts: np.ndarray, normalized: bool = False, of_transformer: bool = False
    ) -> None:
        self.normalized = normalized
        self.of_transformer = of_transformer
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
            of_transformer=any(weight.of_transformer for weight in weights),
        )

    def columns(self, start: int, stop: int) -> "Weight":
        """Returns the columns of a matrix that multiply the inputs from `start` to `stop`."""
        name = f"{self.name}[:, {start}:{stop}]"
        parts = [part[:, start:stop] for part in self.parts]
        return Weight(name, *parts, normalized=self.normalized, of_transformer=self.of_transformer)

    def array(self) -> np.ndarray:
        """Returns the values as one array, which is a copy only if there are several parts."""
        return np.concatenate(self.parts) if len(self.parts) > 1 else self.parts[0]


class PositionTable(NamedTuple):
    """A matrix that `make` computes, for sequences of up to a given length."""

    name: str
    make: Callable[[int], np.ndarray]
